"""Every kind of input becomes the same checked columns here. Nothing after this knows the format."""

from evalcore.sources.columns import Column, Kind
from evalcore.sources.files import DataFile
from evalcore.sources.partition import Batch, Partition
from evalcore.sources.reading import Reading
from evalcore.sources.source import Readable, Source, pack_chunks

__all__ = ["Batch", "Column", "DataFile", "Kind", "Partition", "Readable", "Reading", "Source", "pack_chunks"]
