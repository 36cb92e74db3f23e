#include "journal/journal.h"
#include "unit.h"

static void append(uint64_t first, uint64_t count)
{
    AUTO(journal_close) struct journal journal = journal_at(AT_FDCWD, "log", 100);
    for (uint64_t number = first; number < first + count; number++)
        assert_ok(journal_append(
            &journal, &(struct journal_entry){ { .data = (uint8_t *)"data", .size = 4 }, number }));
}

static uint64_t next(struct journal_reader *reader)
{
    struct journal_entry entry;
    assert_int_equal(journal_read(reader, &entry), 1);
    return entry.command;
}

static void a_reader_follows_across_segments_and_restarts(void **state)
{
    auto_journal_reader struct journal_reader reader;
    assert_ok(journal_seek(&reader, AT_FDCWD, "log", JOURNAL_OLDEST));
    for (uint64_t number = 0; number < 100; number++) {
        assert_ok(journal_read(&reader, &(struct journal_entry){ 0 }));
        append(number, 1);
        assert_int_equal(next(&reader), number);
    }
}

static void what_has_rotated_away_is_an_error_and_never_a_gap(void **state)
{
    auto_journal_reader struct journal_reader slow;
    auto_journal_reader struct journal_reader late;
    append(0, 1);
    assert_ok(journal_seek(&slow, AT_FDCWD, "log", 0));
    append(1, 99);
    for (uint64_t number = 0; number < 3; number++)
        assert_int_equal(next(&slow), number);
    assert_int_equal(journal_read(&slow, &(struct journal_entry){ 0 }), -ERANGE);
    assert_int_equal(journal_seek(&late, AT_FDCWD, "log", 0), -ERANGE);
}

static void a_torn_end_is_written_over(void **state)
{
    auto_journal_reader struct journal_reader reader;
    append(1, 2);
    assert_ok(truncate("log.0000000000000000", 77));
    append(3, 1);
    assert_ok(journal_seek(&reader, AT_FDCWD, "log", JOURNAL_OLDEST));
    assert_int_equal(next(&reader), 1);
    assert_int_equal(next(&reader), 3);
}

RUN_TESTS(in_scratch(a_reader_follows_across_segments_and_restarts),
          in_scratch(what_has_rotated_away_is_an_error_and_never_a_gap),
          in_scratch(a_torn_end_is_written_over))
