/* What a skill may be called. */
#include "model/skill.h"

#include <string.h>

int skill_check_name(const char *name, struct cloche_error *err)
{
    size_t length = strspn(name, "abcdefghijklmnopqrstuvwxyz0123456789-");
    return length > 0 && length <= MAX_SKILL_NAME_BYTES && !name[length] && *name != '-' &&
                   name[length - 1] != '-' && !strstr(name, "--")
               ? 0
               : error_say(err, -EINVAL,
                           "a skill's name has up to %d lower-case letters and digits, with single "
                           "hyphens between them",
                           MAX_SKILL_NAME_BYTES);
}
