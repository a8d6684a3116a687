"""The file format of saved models: a zip of one JSON tree and its arrays (``docs/saving.md``)."""

import datetime as dt
import json
import os
import re
import shutil
import uuid
import zipfile
from collections.abc import Callable, Generator, Mapping
from contextlib import contextmanager
from pathlib import Path
from typing import Any, BinaryIO, NamedTuple

import numpy as np
import pandas as pd

from ordinalrare.exceptions import StorageError
from ordinalrare.version import __version__

FORMAT = "ordinalrare"
VERSION = 3
LIBRARIES = {"numpy", "pandas", "scipy", "math", "ordinalrare"}  # which loading a file may import
_SCALARS = (str, int, float, bool, type(None))
_FASTEST_COMPRESSION = 1


type State = dict[str, Any]


class Schema[Record]:
    """The saved keys of a ``record_type``, each with the attribute that it holds.

    The keys are part of the file format, so renaming an attribute must leave them as they are.
    """

    def __init__(self, record_type: type[Record], /, **attribute_by_key: str) -> None:
        self._record_type = record_type
        self._attribute_by_key = attribute_by_key

    def dump(self, record: Record) -> State:
        """Return the attributes of ``record``, as a dict with the saved keys."""
        return {key: getattr(record, name) for key, name in self._attribute_by_key.items()}

    def load(self, state: Mapping[str, Any], /, **other_attributes: Any) -> Record:
        """Return the record that has the values in ``state``, and ``other_attributes``."""
        attributes = {name: state[key] for key, name in self._attribute_by_key.items()}
        return self._record_type(**attributes | other_attributes)

    def dump_optional(self, record: Record | None) -> State | None:
        """Return ``dump(record)``, or None if ``record`` is None."""
        return None if record is None else self.dump(record)

    def load_optional(self, state: Mapping[str, Any] | None) -> Record | None:
        """Return ``load(state)``, or None if ``state`` is None."""
        return None if state is None else self.load(state)


class _Codec(NamedTuple):
    """Functions that ``split`` a value of type ``kind`` into JSON values, and ``join`` them."""

    kind: Any
    split: Callable[[Any], list[Any]]
    join: Callable[..., Any]


def _get_values(column: pd.Series | pd.Index) -> Any:
    """Return ``column`` as a NumPy array, unless that loses its categories or its time zone."""
    is_extension_array = isinstance(column.dtype, pd.CategoricalDtype | pd.DatetimeTZDtype)
    return column.array if is_extension_array else column.to_numpy()


def _split_index(index: pd.Index) -> list[Any]:
    """Return the values and the name of ``index``, without the labels of filtered-out rows."""
    if isinstance(index, pd.CategoricalIndex):
        index = index.remove_unused_categories()
    return [_get_values(index), index.name]


def _join_frame(columns: list[Any], index: pd.Index, names: pd.Index) -> pd.DataFrame:
    # The columns are numbered at first, as their names may repeat.
    return pd.DataFrame(dict(enumerate(columns)), index).set_axis(names, axis=1)


# By the tag that marks it in a file. The first that fits is taken, so a subclass precedes its base.
_CODECS = {
    "tuple": _Codec(tuple, list, lambda *items: items),
    "set": _Codec(set, list, lambda *items: set(items)),
    "dict": _Codec(
        Mapping,
        split=lambda value: [list(value), list(value.values())],
        join=lambda keys, values: dict(zip(keys, values)),
    ),
    "float": _Codec(float, lambda value: [repr(value)], float),
    "missing": _Codec(type(pd.NA) | type(pd.NaT), lambda value: [], lambda: None),
    "timestamp": _Codec(dt.datetime, lambda value: [value.isoformat()], pd.Timestamp),
    "date": _Codec(dt.date, lambda value: [value.isoformat()], dt.date.fromisoformat),
    "duration": _Codec(dt.timedelta, lambda value: [pd.Timedelta(value).isoformat()], pd.Timedelta),
    "period": _Codec(pd.Period, lambda value: [str(value), value.freqstr], pd.Period),
    "interval": _Codec(
        pd.Interval, lambda value: [value.left, value.right, value.closed], pd.Interval
    ),
    "categorical": _Codec(
        pd.Categorical,
        split=lambda value: [value.codes, value.categories, bool(value.ordered)],
        join=pd.Categorical.from_codes,
    ),
    "range": _Codec(
        pd.RangeIndex,
        split=lambda value: [value.start, value.stop, value.step, value.name],
        join=lambda start, stop, step, name: pd.RangeIndex(start, stop, step, name=name),
    ),
    "multiindex": _Codec(
        pd.MultiIndex,
        split=lambda value: [value.get_level_values(level) for level in range(value.nlevels)],
        join=lambda *levels: pd.MultiIndex.from_arrays(levels),
    ),
    "zoned": _Codec(
        pd.arrays.DatetimeArray,
        split=lambda value: [value.tz_convert(None).to_numpy(), format_time_zone(value.tz)],
        join=lambda values, zone: pd.DatetimeIndex(values, tz="UTC").tz_convert(zone).array,
    ),
    "index": _Codec(
        pd.Index,
        split=_split_index,
        join=lambda values, name: pd.Index(values, name=name, tupleize_cols=False),
    ),
    "series": _Codec(
        pd.Series,
        split=lambda value: [_get_values(value), value.index, value.name],
        join=lambda values, index, name: pd.Series(values, index, name=name),
    ),
    "frame": _Codec(
        pd.DataFrame,
        split=lambda value: [
            [_get_values(column) for _, column in value.items()],
            value.index,
            value.columns,
        ],
        join=_join_frame,
    ),
    "objects": _Codec(
        np.ndarray,
        split=lambda value: [
            [to_serializable_label(item) for item in value.ravel().tolist()],
            value.shape,
        ],
        join=lambda items, shape: np.fromiter(items, object, len(items)).reshape(shape),
    ),
}


def format_time_zone(zone: dt.tzinfo) -> str:
    """Return a name of ``zone`` that pandas can parse, or "UTC" if it has none."""
    if (offset := zone.utcoffset(None)) is not None:
        return str(dt.timezone(offset))
    # dateutil's zones show the path of their file, and the others their name.
    match = re.search(r"zoneinfo/([\w/+-]+)'|^([\w/+-]+)$", str(zone))
    return (match[1] or match[2]) if match else "UTC"


def to_serializable_label(value: Any) -> Any:
    """Return the label ``value``, or its text if the format lacks its type, such as a UUID."""
    return value if type(value) in _SCALARS or is_serializable(value) else str(value)


def _encode_value(value: Any, arrays: list[np.ndarray]) -> Any:
    """Return ``value`` as JSON data. Its arrays are appended to ``arrays``, and cited by index."""
    if isinstance(value, np.generic) and value.dtype.kind not in "mM":
        value = value.item()
    if isinstance(value, _SCALARS) and (not isinstance(value, float) or np.isfinite(value)):
        return value
    if isinstance(value, list):
        return [_encode_value(item, arrays) for item in value]
    if isinstance(value, bytes):
        arrays.append(np.frombuffer(value, np.uint8))
        return {"$bytes": len(arrays) - 1}
    if isinstance(value, np.ndarray | np.generic) and value.dtype != object:
        arrays.append(np.asarray(value))
        return {"$array": len(arrays) - 1}
    if isinstance(value, dict) and all(isinstance(key, str) and key[:1] != "$" for key in value):
        return {name: _encode_value(item, arrays) for name, item in value.items()}
    for tag, codec in _CODECS.items():
        if isinstance(value, codec.kind):
            return {f"${tag}": _encode_value(codec.split(value), arrays)}
    raise StorageError(f"A value of type {type(value).__name__} cannot be saved; use pickle.")


def _decode_node(node: dict[str, Any], archive: zipfile.ZipFile) -> Any:
    """Return the value of the JSON object ``node``, whose children are already decoded.

    Arrays are read from ``archive``.
    """
    tag, content = next(iter(node.items()), ("", ()))
    if tag in ("$array", "$bytes"):
        with archive.open(f"arrays/{content}.npy") as member:
            array = np.lib.format.read_array(member, allow_pickle=False)
            member.read()  # the checksum is verified at the member's end
        return array.tobytes() if tag == "$bytes" else array
    if tag.startswith("$"):
        return _CODECS[tag.removeprefix("$")].join(*content)
    return node


def is_serializable(value: Any) -> bool:
    """Return whether the saved format can encode ``value`` without pickle."""
    try:
        _encode_value(value, [])
    except StorageError:
        return False
    return True


@contextmanager
def _open_atomically(path: Path) -> Generator[BinaryIO]:
    """Yield a temporary file that replaces ``path``, with its mode, once it is on the disk."""
    prefix = f"Cannot save to {str(path)!r}"
    if not path.parent.is_dir():
        raise FileNotFoundError(f"{prefix}: the directory {str(path.parent)!r} does not exist.")
    if path.exists() and not path.is_file():
        kind = "a directory" if path.is_dir() else "not a regular file"
        raise StorageError(f"{prefix}: it is {kind}. Pass the path of a file.")
    temporary_path = path.with_name(f".{uuid.uuid4().hex}.tmp")
    try:
        with open(temporary_path, "xb") as file:
            if path.exists():
                shutil.copymode(path, temporary_path)
            yield file
            file.flush()
            os.fsync(file.fileno())
        temporary_path.replace(path)
    except OSError as error:  # its own message would name the temporary file
        raise StorageError(f"{prefix}: {error.strerror or error}.") from error
    finally:
        if (
            temporary_path.exists()
        ):  # on a read-only file system, unlink fails even for a missing file
            temporary_path.unlink()


def write_archive(path: str | os.PathLike[str], kind: str, state: Mapping[str, Any]) -> None:
    """Write a model's state, so that ``path`` holds either its old content or the whole model.

    Parameters
    ----------
    path : str or path
        The file. A link is followed, not replaced.
    kind : str
        The kind of model, by which ``load`` chooses how to restore it.
    state : mapping
        Values for which ``is_serializable`` holds, by name.

    Raises
    ------
    StorageError
        If the format cannot hold one of the values, or the file cannot be written.
    FileNotFoundError
        If the directory of ``path`` does not exist.
    """
    arrays: list[np.ndarray] = []
    tree = json.dumps(_encode_value(dict(state), arrays), allow_nan=False)
    header = {"format": FORMAT, "version": VERSION, "kind": kind, "written_by": __version__}
    with _open_atomically(Path(path).resolve()) as file, zipfile.ZipFile(file, "w") as archive:
        archive.writestr("header.json", json.dumps(header))
        archive.writestr("state.json", tree, zipfile.ZIP_DEFLATED, _FASTEST_COMPRESSION)
        for index, array in enumerate(arrays):
            with archive.open(f"arrays/{index}.npy", "w", force_zip64=True) as member:
                np.lib.format.write_array(member, array, allow_pickle=False)


class Contents(NamedTuple):
    """What a file holds.

    Attributes
    ----------
    kind : str
        The kind of model.
    version : int
        The version of the format.
    state : dict
        The model's state.
    """

    kind: str
    version: int
    state: dict[str, Any]


def _read_contents(file: BinaryIO, path: str | os.PathLike[str]) -> Contents:
    with zipfile.ZipFile(file) as archive:
        header = json.loads(archive.read("header.json"))
        if header["format"] != FORMAT:
            raise ValueError(f"format must be {FORMAT!r}; got {header['format']!r}")
        if header["version"] > VERSION:
            raise StorageError(
                f"{os.fspath(path)!r} has format version {header['version']}, newer than "
                f"the {VERSION} that this release reads. Upgrade ordinalrare."
            )
        text = archive.read("state.json")
        state = json.loads(text, object_hook=lambda node: _decode_node(node, archive))
    return Contents(header["kind"], header["version"], state)


@contextmanager
def open_archive(path: str | os.PathLike[str]) -> Generator[Contents]:
    """Yield a file's contents. Any failure, in the caller's use of them too, is a damaged file.

    Parameters
    ----------
    path : str or path
        A file that ``write_archive`` wrote.

    Yields
    ------
    Contents

    Raises
    ------
    StorageError
        If the file is damaged, is not a model, or has a newer format.
    """
    with open(path, "rb") as file:
        try:
            yield _read_contents(file, path)
        except StorageError:
            raise
        except Exception as error:  # damage can take any shape
            raise StorageError(
                f"{os.fspath(path)!r} is damaged or is not a saved ordinalrare model ({error!r})."
            ) from error
