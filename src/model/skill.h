/* The limits of a SKILL.md. Those of its name and its description are the format's own. */
#pragma once

#include "base/error.h"

enum {
    MAX_SKILL_BYTES = 64 << 10,
    MAX_SKILL_NAME_BYTES = 64,
    MAX_SKILL_DESCRIPTION_CHARACTERS = 1024,
};

MUST_CHECK int skill_check_name(const char *name, struct cloche_error *err);
