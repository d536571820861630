"""`python -m bayesfold`."""

from bayesfold.cli.main import main

if __name__ == "__main__":
    main()
