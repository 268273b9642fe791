"""A Delta table as a Dataset, whose `select_columns` and filters on partitions reach the files."""

import dataclasses
from typing import Any

import pyarrow as pa
from ray.data import Datasource

from rayrig._base.errors import RayrigError, did_you_mean
from rayrig.data import _parts, _shares
from rayrig.data._delta_read import Scan
from rayrig.data._frames import ray_data


def dataset(scan: Scan) -> Any:
    data = ray_data()
    source = _Delta(scan)
    return data.read_datasource(source, override_num_blocks=len(source.parts))


class _Delta(_parts.Parts):
    def __init__(self, scan: Scan) -> None:
        fragments = scan.fragments()
        shares = _shares.divide(fragments, [scan.sizes[it.path] for it in fragments])
        super().__init__("Delta", [scan.of(some).tables for some in shares or [[]]])
        self._scan = scan

    def supports_projection_pushdown(self) -> bool:
        return hasattr(Datasource, "get_projection_map")  # earlier releases of Ray ask in another form

    def get_projection_map(self) -> dict[str, str]:
        return {stored: name for name, stored in self._scan.columns.items()}

    def apply_projection(self, projection_map: dict[str, str] | None) -> "_Delta":
        if projection_map is None:
            return self
        columns = self._scan.columns
        for name in projection_map.keys() - columns:
            raise RayrigError(f"the Delta table has no column {name!r}", did_you_mean(name, columns))
        # To count rows Ray asks for no column, but a block without one has no rows.
        chosen = {new: columns[old] for old, new in projection_map.items()} or dict([next(iter(columns.items()))])
        return _Delta(dataclasses.replace(self._scan, columns=chosen))

    def supports_predicate_pushdown(self) -> bool:
        return True

    def apply_predicate(self, predicate_expr: Any) -> "_Delta":
        """Take over a filter on partition columns. Ray keeps any other: files' statistics leave out NaN, for one."""
        scan = self._scan
        exact = [scan.files.schema.field(name) for name in scan.partition_columns if scan.columns.get(name) == name]
        try:
            pa.schema(exact).empty_table().filter(wanted := predicate_expr.to_pyarrow())
        except (pa.ArrowException, TypeError, ValueError):
            return self
        return _Delta(dataclasses.replace(scan, filter=wanted if scan.filter is None else scan.filter & wanted))
