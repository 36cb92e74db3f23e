/* The arguments of the operations on stored secrets. */
#include "model/secrets.h"

#include "ops/handlers.h"

/* Not text, whose check would quote it. */
#define VALUE(...)                                                            \
    {                                                                         \
        "value", "A string. It is never given back.", FIELD_ANY,              \
            .max = MAX_SECRET_BYTES, .check = check_secret_value, __VA_ARGS__ \
    }
#define METADATA                                                                 \
    {                                                                            \
        "metadata", "Any JSON, in place of the old.", FIELD_ANY, .max = 16 << 10 \
    }

const struct field stored_fields[] = {
    { "name", "The secret's name.", FIELD_TEXT, .required = true, .min = 1, .max = MAX_SECRET_NAME,
      .check = check_stored_name },
    { .fields = realm_fields },
    { 0 },
};

const struct field stored_create_fields[] = {
    { .fields = stored_fields },
    VALUE(.required = true),
    METADATA,
    { "placeholder", "What sandboxes have in its place. Default: a random word for each.",
      FIELD_TEXT, .min = 8, .max = 256, .check = check_placeholder },
    { 0 },
};

const struct field stored_update_fields[] = {
    { .fields = stored_fields }, VALUE(), METADATA, { 0 }
};
