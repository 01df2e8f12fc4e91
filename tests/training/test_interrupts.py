import signal

from rlkit.runtime.interrupts import StopRequest


def test_ctrl_c_in_a_run_also_stops_the_run_whose_callback_began_it():
    before = signal.signal(signal.SIGINT, signal.default_int_handler)
    try:
        with StopRequest() as outer, StopRequest() as inner:
            signal.raise_signal(signal.SIGINT)
            assert inner and not outer
        assert outer
    finally:
        signal.signal(signal.SIGINT, before)
