import time


def eventually(check, timeout=60, interval=0.05):
    """Returns the first truthy result. The timeout only ends a test that has already failed."""
    deadline = time.monotonic() + timeout
    while not (result := check()):
        assert time.monotonic() < deadline, f"still false after {timeout} s: {check}"
        time.sleep(interval)
    return result
