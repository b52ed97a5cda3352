"""The records of a Parquet file, a batch at a time."""

from collections.abc import Iterator
from itertools import count
from typing import Any

import pyarrow as pa
import pyarrow.compute as pc
import pyarrow.parquet as pq

from workbench.inputs.evaluations.rows import FileEntry
from workbench.inputs.evaluations.source import Content, check_unpacked
from workbench.schema.errors import WorkbenchError

_BATCH = 1024


def parquet_records(content: Content) -> Iterator[FileEntry]:
    """Parquet has no lines, so a record's line is its number from 1."""
    rows = count()
    try:
        for batch in _batches(content):
            for record in batch.to_pylist(maps_as_pydicts="lossy"):
                yield FileEntry(row := next(rows), row + 1, {name: _as_json(each) for name, each in record.items()})
    except (pa.ArrowException, OSError, ValueError, OverflowError) as error:
        raise WorkbenchError(f"It is damaged, or is not Parquet: {str(error).strip()[:200]}") from error


def _batches(content: Content) -> Iterator[Any]:
    metadata = pq.read_metadata(content.file)
    groups = [metadata.row_group(number) for number in range(metadata.num_row_groups)]
    chunks = [group.column(number) for group in groups for number in range(group.num_columns)]
    check_unpacked(sum(max(each.total_uncompressed_size, 8 * each.num_values) for each in chunks), content.max_bytes)
    # A text that is stored once may stand in any number of rows, so it is measured before it is written out.
    shared = {chunk.path_in_schema for chunk in chunks if chunk.physical_type == "BYTE_ARRAY"}
    table, size = pq.ParquetFile(content.file, metadata=metadata, read_dictionary=list(shared)), 0
    for number in range(len(groups)):
        for batch in table.iter_batches(_BATCH, row_groups=[number], use_threads=False):
            check_unpacked(size := size + sum(map(_size, batch.columns)), content.max_bytes)
            yield batch


def _size(array: Any) -> int:
    if isinstance(array, pa.DictionaryArray):
        return int(pc.sum(pc.binary_length(array.dictionary).take(array.indices)).as_py() or 0)
    if isinstance(array, pa.StructArray):
        return sum(map(_size, array.flatten()))
    if isinstance(array, pa.MapArray):
        return _size(array.values)
    return _size(array.flatten()) if pa.types.is_nested(array.type) else int(array.nbytes)


def _as_json(value: Any) -> Any:
    """A struct has every field of its column, with null for those that its row lacks."""
    if isinstance(value, str | int | float | None):
        return value
    if isinstance(value, dict):
        return {str(name): _as_json(each) for name, each in value.items() if each is not None}
    if isinstance(value, list):
        return [_as_json(each) for each in value]
    if isinstance(value, bytes):
        # Older writers store text as bytes. Pictures and sounds are no text, and hold zeros.
        return None if b"\0" in value else value.decode(errors="replace")
    return str(value)
