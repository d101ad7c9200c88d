"""Runs the stage `filter`. Its code is in the module that is imported here."""

from milemark.stages.filter import main

if __name__ == "__main__":
    main()
