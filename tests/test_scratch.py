import subprocess
import sys

import polars as pl

from evalcore.aggregate.scratch import Scratch


def test_a_frame_takes_up_room_for_as_long_as_a_query_holds_it():
    frame = pl.select(number=pl.int_range(1000))
    scratch = Scratch(memory=int(frame.estimated_size()))
    query = scratch.put_frame(frame).lazy()
    assert scratch.put_frame(frame).read() is not frame
    assert query.collect().equals(frame)
    del query
    assert scratch.put_frame(frame).read() is frame


def test_threads_that_store_the_same_frame_do_not_wait_for_each_other_forever():
    """States share their empty notes. A deadlock holds the GIL, so only another process can time it out."""
    program = """
import sys
from concurrent.futures import ThreadPoolExecutor
import polars as pl
from evalcore.aggregate.scratch import Scratch

sys.setswitchinterval(1e-5)
frame, scratch = pl.DataFrame({"a": [1, 2]}), Scratch(memory=0)
with ThreadPoolExecutor(3) as pool:
    print(sum(pool.map(lambda _: scratch.put_frame(frame).read().height, range(1000))))
"""
    assert subprocess.check_output([sys.executable, "-c", program], timeout=30, text=True) == "2000\n"
