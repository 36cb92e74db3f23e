/* Paths as text. Nothing here looks at a file system. */
#pragma once

#include "base/cleanup.h"

/* What is left of path below folder ("" for the folder itself), or NULL if it is elsewhere.
 * Both must be absolute and normal. */
const char *path_below(const char *path, const char *folder);

/* Drops repeated and final slashes and "." from an absolute path. -EINVAL if it holds "..". */
MUST_CHECK int path_normalize(const char *path, char *out, size_t size);

/* Puts path and a slash before rest, which has room for size bytes; or -ENAMETOOLONG. */
MUST_CHECK int path_prepend(char *rest, size_t size, const char *path);

/* What follows the last slash. */
const char *path_last(const char *path);

/* As strcmp(), but a folder comes just before what is in it. */
int path_compare(const char *a, const char *b);
