"""docs/security.md, the tests, the source and removals.toml agree. Nothing is removed here."""

from promises import ROOT, files_by_test, read_promises, read_removals

PROMISES, REMOVALS = read_promises(), read_removals()


def test_every_promise_names_tests_that_exist_once():
    for promise, tests in PROMISES.items():
        assert tests, promise
        for test in tests:
            assert len(files_by_test().get(test, [])) == 1, test


def test_a_promise_names_just_the_tests_that_its_removals_must_fail():
    failing = {promise: set() for promise in PROMISES}
    for removal in REMOVALS:
        rows = [promise for promise in PROMISES if promise.startswith(removal.promise)]
        assert len(rows) == 1, removal.promise
        failing[rows[0]].add(removal.function)
    assert failing == PROMISES


def test_every_removal_still_fits_its_source():
    for removal in REMOVALS:
        assert removal.sources(ROOT), removal.test
        assert removal.shows, removal.test
