from orchestrator.web.rate_limit import RateLimit


def test_caller_gets_ten_seconds_worth_at_once_and_then_its_rate():
    now = 1000.0
    limit = RateLimit(5, lambda: now)

    assert [limit.take("a") for _ in range(52)] == [0] * 50 + [1, 1]
    assert limit.take("b") == 0
    now += 1
    assert [limit.take("a") for _ in range(6)] == [0] * 5 + [1]
    now += 3600
    assert sum(limit.take("a") == 0 for _ in range(100)) == 50


def test_rate_of_zero_is_no_limit():
    limit = RateLimit(0)

    assert not any(limit.take("a") for _ in range(1000))
