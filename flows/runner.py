"""Where a spec's tasks run."""

import re
from contextlib import AbstractContextManager

from prefect.settings import get_current_settings

from evalcore.aggregate.runner import Runner, worker_count
from evalcore.errors import EvalcoreError, import_extra
from evalcore.flows.threads import open_threads
from evalcore.layout import file_name
from evalcore.spec import Spec
lazy from evalcore.flows.cluster import open_cluster

SCHEDULER_ADDRESS = re.compile(r"((tcp|tls|ucx|ws|wss)://)?[^@/?\s]+:\d{1,5}")


def open_runner(spec: Spec) -> AbstractContextManager[Runner]:
    if not spec.cluster:
        return open_threads(worker_count(spec))
    check_cluster_key(spec)
    if not get_current_settings().api.url:
        raise EvalcoreError("`cluster` needs a Prefect server that the workers can reach. Set PREFECT_API_URL.")
    assert spec.output
    return open_cluster(spec.cluster, spec.output / file_name(spec.name))


def check_cluster_key(spec: Spec) -> None:
    if not spec.cluster:
        return
    if not SCHEDULER_ADDRESS.fullmatch(spec.cluster):  # it is not quoted, as it may hold a password
        raise EvalcoreError('`cluster` must be a Dask scheduler\'s host and port, such as "tcp://10.0.0.1:8786".')
    import_extra("prefect_dask", extra="dask", purpose="`cluster`")
