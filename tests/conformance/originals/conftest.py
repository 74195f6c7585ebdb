from contextlib import ExitStack

import pytest

from tests.conformance.originals.contest import CONTESTS, Contest


@pytest.fixture(scope="module", params=CONTESTS)
def contest(request):
    program, game = CONTESTS[request.param]
    with ExitStack() as cleanup:
        contest = Contest(cleanup.enter_context(program.sandbox()), game)
        cleanup.callback(contest.arena.close)
        yield contest
