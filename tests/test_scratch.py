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
