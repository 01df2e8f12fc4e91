import signal

from rlkit.training.signals import StopRequest


def test_ctrl_c_in_a_member_also_stops_the_sweep_around_it():
    before = signal.signal(signal.SIGINT, signal.default_int_handler)
    try:
        with StopRequest() as sweep, StopRequest() as member:
            signal.raise_signal(signal.SIGINT)
            assert member and not sweep
        assert sweep
    finally:
        signal.signal(signal.SIGINT, before)
