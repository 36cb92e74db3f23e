/* Globs over paths. fnmatch() matches each name; it has no way to say "any number of folders". */
#include <fnmatch.h>

#include "base/path.h"
#include "base/text.h"
#include "files/files.h"

static const char *after_name(const char *path)
{
    path += strcspn(path, "/");
    return path + strspn(path, "/");
}

static bool is_any_folders(const char *pattern)
{
    return strcspn(pattern, "/") == 2 && text_after(pattern, "**");
}

static bool first_name_matches(const char *pattern, const char *path)
{
    auto_free char *glob = strndup(pattern, strcspn(pattern, "/"));
    auto_free char *name = strndup(path, strcspn(path, "/"));
    return glob && name && fnmatch(glob, name, 0) == 0;
}

/* Only the last pair of stars is ever given more to cover, so no pattern takes exponential time. */
bool glob_matches(const char *pattern, const char *path)
{
    if (!*after_name(pattern))
        return first_name_matches(pattern, path_last(path));
    if (text_after(pattern, "./") || *pattern == '/')
        pattern = after_name(pattern);
    const char *retry_pattern = NULL;
    const char *retry_path = NULL;
    while (*path) {
        if (is_any_folders(pattern)) {
            pattern = retry_pattern = after_name(pattern);
            retry_path = path;
        } else if (*pattern && first_name_matches(pattern, path)) {
            pattern = after_name(pattern);
            path = after_name(path);
        } else if (retry_pattern) {
            pattern = retry_pattern;
            path = retry_path = after_name(retry_path);
        } else {
            return false;
        }
    }
    return !*pattern;
}
