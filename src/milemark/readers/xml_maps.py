"""What the readers of XML files that hold only a map have in common."""

from pathlib import Path

from milemark.readers import xml_files
from milemark.readers.listing import LogFile
from milemark.readers.protocol import Reader
from milemark.readers.sources import printable


class XmlMapReader(Reader):
    root: str  # the name of the format's first element

    def name_key(self, file_name: str) -> str:
        """A map seldom names itself, so a file with the format's suffix lends it its name."""
        stem = Path(file_name.removesuffix(".gz")).stem
        return printable(stem) if self.promises(file_name) else ""

    def recognises(self, log: LogFile) -> bool:
        return self.promises(log.path.name) or xml_files.has_root(log, self.root)
