/* What init and the sudo that it can supply agree on. */
#pragma once

#define REAL_SUDO "/usr/bin/sudo"
#define SUDO_RULES "/etc/sudoers.d"
/* A user may become anybody if there is such a file for its id. The real sudo reads it too. */
#define SUDO_GRANT SUDO_RULES "/cloche-%u"

#include <stdbool.h>
#include <sys/stat.h>

/* In a sandbox that an ordinary user has started, the host's belongs to nobody. */
static inline bool real_sudo_works(void)
{
    struct stat status;
    return stat(REAL_SUDO, &status) == 0 && status.st_uid == 0 && status.st_mode & S_ISUID;
}
