"""Spark's settings for Delta Lake."""

import re
from collections.abc import Mapping

_DELTA_JAR = re.compile(r"\bdelta-(spark|core)_")
_EXTENSION = "io.delta.sql.DeltaSparkSessionExtension"
_CATALOG = "org.apache.spark.sql.delta.catalog.DeltaCatalog"


def with_delta(settings: Mapping[str, str]) -> dict[str, str]:
    """Delta Lake refuses to work without these two, and without its JAR they would break every query."""
    if not any(_DELTA_JAR.search(settings.get(name, "")) for name in ("spark.jars", "spark.jars.packages")):
        return dict(settings)
    extensions = dict.fromkeys(filter(None, [*settings.get("spark.sql.extensions", "").split(","), _EXTENSION]))
    return {"spark.sql.catalog.spark_catalog": _CATALOG, **settings, "spark.sql.extensions": ",".join(extensions)}
