/* Removing a tree, with bounded stack and descriptors. Trusts nothing in the tree. */
#include "base/tree.h"

#include <stdio.h>
#include <sys/stat.h>

#include "base/fd.h"
#include "base/random.h"

enum { MAX_DEPTH = 48, MAX_FRUITLESS_PASSES = 8 };

struct removal {
    int top_fd;
    uint64_t lifted;
};

/* Moves a deep folder to the top, where a later pass finds it. */
static int lift(struct removal *removal, int dir_fd, const char *name)
{
    char random[17];
    int r = random_hex(random, sizeof(random));
    removal->lifted++;
    return r < 0 ? r : or_errno(renameat(dir_fd, name, removal->top_fd, random));
}

/* Returns 1 for a folder that must be emptied first. A mount point gives -EBUSY. */
static int remove_leaf(int dir_fd, const char *name, bool likely_folder)
{
    if (!likely_folder && (unlinkat(dir_fd, name, 0) == 0 || errno == ENOENT))
        return 0;
    if (!likely_folder && errno != EISDIR)
        return -errno;
    if (unlinkat(dir_fd, name, AT_REMOVEDIR) == 0 || errno == ENOENT)
        return 0;
    return errno == ENOTEMPTY || errno == EEXIST ? 1 : -errno;
}

// NOLINTNEXTLINE(misc-no-recursion): bounded by MAX_DEPTH
static int remove_entry(struct removal *removal, int dir_fd, const char *name, bool likely_folder,
                        int depth)
{
    int r = remove_leaf(dir_fd, name, likely_folder);
    if (r > 0 && depth == MAX_DEPTH)
        return lift(removal, dir_fd, name);
    for (int passes = 0; r > 0 && passes < MAX_FRUITLESS_PASSES; passes++) {
        auto_dir DIR *dir = dir_list(dir_fd, name);
        if (!dir)
            return errno == ENOENT ? 0 : -errno;
        if (depth == 0)
            removal->top_fd = dirfd(dir);
        uint64_t lifted = removal->lifted;
        for (struct dirent *entry = NULL; (entry = dir_next(dir));) {
            r = remove_entry(removal, dirfd(dir), entry->d_name, entry->d_type == DT_DIR,
                             depth + 1);
            if (r < 0)
                return r;
        }
        if (removal->lifted != lifted)
            passes = 0;
        r = remove_leaf(dir_fd, name, true);
    }
    return r > 0 ? -ENOTEMPTY : r;
}

int tree_remove(int dir_fd, const char *name)
{
    struct removal removal = { .top_fd = -1 };
    return remove_entry(&removal, dir_fd, name, false, 0);
}
