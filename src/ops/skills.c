/* The arguments of the operations on skills. */
#include "model/skill.h"
#include "ops/handlers.h"

static int check_skill(const char *key, const json_t *value, struct cloche_error *err)
{
    (void)key;
    return skill_check_name(json_string_value(value), err);
}

#define SKILL_FIELD(about, ...)                                                                  \
    {                                                                                            \
        "skill", about, FIELD_TEXT, .min = 1, .max = MAX_SKILL_NAME_BYTES, .check = check_skill, \
                                    __VA_ARGS__                                                  \
    }
#define VERSION_FIELD(about, ...)                                      \
    {                                                                  \
        "version", about, FIELD_TEXT, .min = 1, .max = 20, __VA_ARGS__ \
    }
#define GOAL_FIELD(about, most)                                              \
    {                                                                        \
        "goal", about, FIELD_TEXT, .required = true, .min = 1, .max = (most) \
    }
#define NEW_NAME "What to call it. Default: what the model chooses."

const struct field skill_fields[] = {
    { .fields = computer_fields },
    SKILL_FIELD("Its name.", .required = true),
    { 0 },
};

const struct field skill_version_fields[] = {
    { .fields = skill_fields },
    VERSION_FIELD("Such as 1.", .required = true),
    { 0 },
};

const struct field skill_author_fields[] = {
    { .fields = session_fields },
    { "content", "The whole of a SKILL.md.", FIELD_TEXT, .required = true, .min = 1,
      .max = MAX_SKILL_BYTES },
    { 0 },
};

const struct field skill_learn_fields[] = {
    { .fields = turn_fields },
    SKILL_FIELD(NEW_NAME),
    { .fields = budget_fields },
    { 0 },
};

const struct field skill_teach_fields[] = {
    { .fields = session_fields },
    GOAL_FIELD("What the person is asked to show.", 2000),
    SKILL_FIELD(NEW_NAME),
    { .fields = budget_fields },
    { 0 },
};

const struct field skill_refine_fields[] = {
    { .fields = session_fields },
    SKILL_FIELD("Its name.", .required = true),
    VERSION_FIELD("Which to start from. Default: the active one, or else the newest."),
    GOAL_FIELD("What to change.", 32 * KIB),
    { .fields = budget_fields },
    { 0 },
};
