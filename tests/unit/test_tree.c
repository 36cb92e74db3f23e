#include <sys/resource.h>

#include "unit.h"

static void depth_costs_no_descriptors(void **state)
{
    auto_close int fd = dir_open(AT_FDCWD, ".");
    for (int depth = 0; depth < 3000; depth++) {
        assert_ok(dir_make(fd, "d", 0700));
        auto_close int parent = fd;
        fd = dir_open(parent, "d");
    }
    assert_ok(setrlimit(RLIMIT_NOFILE, &(struct rlimit){ 100, 100 }));
    assert_ok(tree_remove(AT_FDCWD, "d"));
    assert_int_equal(access("d", F_OK), -1);
}

static void links_are_removed_and_not_followed(void **state)
{
    assert_ok(dir_make_all(AT_FDCWD, "kept/inner", 0700));
    assert_ok(dir_make(AT_FDCWD, "doomed", 0700));
    assert_ok(symlink("../kept", "doomed/link"));
    assert_ok(tree_remove(AT_FDCWD, "doomed"));
    assert_ok(tree_remove(AT_FDCWD, "doomed"));
    assert_int_equal(access("doomed", F_OK), -1);
    assert_ok(access("kept/inner", F_OK));
}

RUN_TESTS(in_scratch(depth_costs_no_descriptors), in_scratch(links_are_removed_and_not_followed))
