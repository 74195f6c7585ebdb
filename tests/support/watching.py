import threading


def start_watches(*watches):
    """Each in a thread of its own. Returns once all have their first listing."""
    for watch in watches:
        threading.Thread(target=watch.run, daemon=True).start()
    for watch in watches:
        watch.await_sync()
