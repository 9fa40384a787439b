"""Prefect's retries, logs, schedules and workers around the steps in `evalcore`."""

import os

# Prefect reads these as it is imported. It reports usage to its makers unless told not to.
os.environ.setdefault("PREFECT_SERVER_ANALYTICS_ENABLED", "false")
os.environ.setdefault("DO_NOT_TRACK", "1")
