"""Giving each scan of a run its id, and telling which earlier scans have moved, have gone, or were just not named."""

import dataclasses
import itertools
import os
from collections.abc import Callable, Collection, Iterator

from oct_pipeline.results.identity import content_part, copy_id, copy_number
from oct_pipeline.results.source_index import IndexedScan, Place, SourceIndex


class IdAssigner:
    """An id stays with its source. It passes to another with the same content only once the first has lost that.

    Args:
        index: the folder's index, to which scans are added.
        places: where every source of this run lies.
        inputs: the paths of this run's inputs, spelt as in a `Place`.
        method: this run's, as in an `IndexedScan`.
        contents_at: reads the source at a path, and gives the content ids of its series. It is rarely needed.
        disguised: whether paths are under pseudonyms, so that nothing can be looked for on disk.
    """

    def __init__(
        self,
        index: SourceIndex,
        *,
        places: Collection[Place],
        inputs: Collection[str],
        method: str,
        contents_at: Callable[[str], Collection[str]],
        disguised: bool,
    ) -> None:
        self.index = index
        self.method = method
        self.given: set[str] = set()
        """The ids of this run's scans."""
        self._inputs = set(inputs)
        self._input_names = {path.rpartition("/")[2] for path in inputs}
        self._contents_at = contents_at
        self._disguised = disguised
        self._paths = {place.path for place in places}
        self._paths_by_source: dict[str, list[str]] = {}
        for place in places:
            self._paths_by_source.setdefault(place.source, []).append(place.path)
        self._ids_by_content: dict[str, list[str]] = {}
        for scan_id in index.scans:
            self._ids_by_content.setdefault(content_part(scan_id), []).append(scan_id)
        known = {scan.place.path for scan in index.scans.values()}
        self._new_endings = {ending for path in self._paths - known for ending in path_endings(path)}
        self._moved_inputs: set[str] = set()

    def keep(self, scan_id: str, place: Place, series: int) -> bool:
        """Give an unchanged scan the id that it has. False if the index knows it otherwise."""
        scan = self.index.scans.get(scan_id)
        if not scan or scan_id in self.given or (scan.place, scan.series, scan.method) != (place, series, self.method):
            return False
        self.index.scans[scan_id] = dataclasses.replace(scan, has_row=True)
        self.given.add(scan_id)
        return True

    def assign(self, content: str, place: Place, series: int, *, patient: str) -> str:
        """The id for a scan that has just been read, whose content id is `content`."""
        ids = self._ids_by_content.setdefault(content, [])
        free = [self.index.scans[scan_id] for scan_id in sorted(ids, key=copy_number) if scan_id not in self.given]
        if earlier := self._same_source(free, place, series, patient) or self._moved_here(free, place):
            scan_id = earlier.scan_id
            if earlier.place.source == place.source and earlier.place.path != place.path:
                self._moved_inputs.add(_input_of(earlier.place))
        else:
            scan_id = next(name for copy in itertools.count(1) if (name := copy_id(content, copy)) not in ids)
            ids.append(scan_id)
        self.given.add(scan_id)
        self.index.add(IndexedScan(scan_id, place, series, patient, self.method))
        return scan_id

    def was_searched(self, place: Place) -> bool:
        """Whether an earlier source lay within this run's inputs, so that it was found if it is still there.

        An input counts as the earlier one of its name if a scan of that has turned up in it, and either the results
        folder has moved too or the earlier place is empty.
        """
        if self._inputs.intersection(_path_and_parents(place.path)):
            return True
        if not place.path and place.source in self._paths_by_source:
            return True
        return _input_of(place) in self._moved_inputs and (self.index.has_moved or self._is_missing(place))

    def may_turn_up(self, place: Place) -> bool:
        """Before any scan is read: whether this run may yet find that an earlier source is among its own."""
        if self.was_searched(place) or place.source in self._paths_by_source:
            return True
        if not place.path:
            return _input_of(place) in self._input_names
        if self.index.has_moved and path_endings(place.input)[-1] in self._input_names:
            return True
        return (self._disguised or self._is_missing(place)) and path_endings(place.path)[-1] in self._new_endings

    def has_left(self, place: Place) -> bool:
        """Whether an earlier source is gone, or is one of this run's: not just an input that was not named."""
        if not place.path or self.was_searched(place) or self._is_missing(place):
            return True
        return self.index.has_moved and place.source in self._paths_by_source

    def _same_source(self, free: list[IndexedScan], place: Place, series: int, patient: str) -> IndexedScan | None:
        if at_this_path := [scan for scan in free if scan.place.path == place.path]:
            return min(at_this_path, key=lambda scan: scan.series != series)
        # The same scan under the same name is one source, though it be read from a backup or another mount.
        for scan in free:
            if (scan.place.source, scan.patient) == (place.source, patient) and scan.place.path not in self._paths:
                return scan
        return None

    def _moved_here(self, free: list[IndexedScan], place: Place) -> IndexedScan | None:
        """Of several copies that have moved, each goes to the new path that ends most like its old one."""
        endings = set(path_endings(place.path))
        likeness = {scan.scan_id: len(endings.intersection(path_endings(scan.place.path))) for scan in free}
        for scan in sorted(free, key=lambda scan: -likeness[scan.scan_id]):
            best = len(self._new_endings.intersection(path_endings(scan.place.path)))
            if likeness[scan.scan_id] >= best and self._has_lost(scan, same_name=likeness[scan.scan_id] > 0, to=place):
                return scan
        return None

    def _has_lost(self, scan: IndexedScan, *, same_name: bool, to: Place) -> bool:
        """Whether a scan's content is no longer where it was."""
        old = scan.place
        paths_now = [old.path] if old.path in self._paths else self._paths_by_source.get(old.source, [])
        if any(content_part(scan.scan_id) in self._contents_at(path) for path in paths_now if path != to.path):
            return False
        if not old.path or self.was_searched(old):
            return True
        return same_name if self._disguised else self._is_missing(old)

    def _is_missing(self, place: Place) -> bool:
        return not self._disguised and not os.path.exists(place.path)  # noqa: PTH110


def _input_of(place: Place) -> str:
    return place.input or place.source.partition("/")[0]


def path_endings(path: str) -> list[str]:
    """The whole path, then ever shorter endings, down to its last name."""
    parts = path.split("/")
    return ["/".join(parts[first:]) for first in range(len(parts))] if path else []


def _path_and_parents(path: str) -> Iterator[str]:
    while path:
        yield path
        path = path.rpartition("/")[0]
