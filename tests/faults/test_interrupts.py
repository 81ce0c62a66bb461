"""Ctrl-C while a kernel is being made."""

from tests.support.processes import run_script


def test_ctrl_c_at_any_stage_of_a_first_call_leaves_every_thread_working(engine):
    """The stages are opening the device, importing the compiler, compiling and loading. Each round waits longer."""
    script = """
        import os, signal, sys, threading
        from concurrent.futures import ThreadPoolExecutor
        import numpy as np, primlet as pl

        def is_right(length):
            return (pl.softmax(np.zeros((3, length), np.float32), engine=sys.argv[1]) == 1 / length).all()

        signal.signal(signal.SIGINT, signal.default_int_handler)  # a shell's background job starts without it
        interrupts, seconds, is_done = 0, 0.002, False
        while not is_done:
            timer = threading.Timer(seconds, os.kill, [os.getpid(), signal.SIGINT])
            try:
                timer.start()
                is_done = is_right(64) or sys.exit("wrong")
                timer.cancel()
                timer.join()
            except KeyboardInterrupt:
                interrupts, seconds = interrupts + 1, 1.2 * seconds
        print(interrupts > 0, is_right(64), ThreadPoolExecutor().submit(is_right, 8).result(timeout=120))
    """
    assert run_script(script, engine.name, PRIMLET_CACHE_LIMIT_MB="0") == "True True True\n"
