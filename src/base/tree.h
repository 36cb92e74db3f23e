/* Removing a tree that somebody hostile may have made. */
#pragma once

#include "base/cleanup.h"

/* Removes name and all that is below it, however deep, following no symlink and entering no
 * other mount. A missing name is a success. */
MUST_CHECK int tree_remove(int dir_fd, const char *name);
