import time


def eventually(check, timeout=60, interval=0.05):
    """Returns the first truthy result. The timeout only ends a test that has already failed."""
    began = time.monotonic()
    while not (result := check()):
        waited = time.monotonic() - began
        assert waited < timeout, f"still false after {timeout} s: {check}"
        # Most checks are requests, and in a long wait they would take the CPU from what is awaited.
        time.sleep(max(interval, min(waited / 20, 0.25)))
    return result
