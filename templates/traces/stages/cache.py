"""Runs the stage `cache`. Its code is in the module that is imported here."""

from milemark.traces.stages.cache import main

if __name__ == "__main__":
    main()
