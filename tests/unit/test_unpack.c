#include "files/files.h"
#include "unit.h"

/* Sends one entry after a top folder that holds a link to the folder "victim". */
static int send_after_link(struct file_entry entry)
{
    struct cloche_error error;
    auto_close int here = open(".", O_PATH | O_CLOEXEC);
    AUTO(unpacker_clear) struct unpacker unpacker;
    unpacker_init(&unpacker, here, "out", "out");
    struct sink *sink = &unpacker.sink;
    assert_ok(sink->entry(sink, &(struct file_entry){ "", .type = TYPE_DIRECTORY, .mode = 0755 },
                          &error));
    assert_ok(sink->entry(sink, &(struct file_entry){ "link", "../victim", .type = TYPE_SYMLINK },
                          &error));
    int r = sink->entry(sink, &entry, &error);
    return r < 0 ? r : unpacker_finish(&unpacker, &error);
}

static void no_entry_gets_outside_the_destination(void **state)
{
    static const char *const paths[] = { "../victim/x", "link/x",        "/victim/x",
                                         "..",          "./../victim/x", "link//x" };
    assert_ok(dir_make(AT_FDCWD, "victim", 0755));
    for (size_t i = 0; i < ARRAY_SIZE(paths); i++)
        for (enum file_type type = 0; type < TYPE_OTHER; type++)
            assert_true(send_after_link((struct file_entry){ paths[i], "t", .type = type }) < 0);
    assert_ok(send_after_link((struct file_entry){ "link", .type = TYPE_FILE }));
    assert_ok(rmdir("victim"));
}

static void set_id_bits_are_dropped_and_the_top_is_never_a_link(void **state)
{
    struct stat status;
    assert_ok(send_after_link((struct file_entry){ "f", .mode = 06755 }));
    assert_ok(stat("out/f", &status));
    assert_int_equal(status.st_mode & 07777, 0755);
    assert_int_equal(send_after_link((struct file_entry){ "", "/", .type = TYPE_SYMLINK }), -ELOOP);
}

static void globs_match_names_and_paths(void **state)
{
    assert_true(glob_matches("*.c", "a/b/c.c"));
    assert_true(glob_matches("**/*.c", "c.c"));
    assert_true(glob_matches("a/**/b/*.c", "a/b/x/b/c.c"));
    assert_false(glob_matches("a/*.c", "a/b/c.c"));
    assert_false(glob_matches("./*.c", "a/c.c"));
}

RUN_TESTS(in_scratch(no_entry_gets_outside_the_destination),
          in_scratch(set_id_bits_are_dropped_and_the_top_is_never_a_link),
          cmocka_unit_test(globs_match_names_and_paths))
