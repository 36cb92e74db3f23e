/* The arguments of the operations on passkeys and their ceremonies. */
#include "ops/handlers.h"

enum { MAX_ID_BYTES = 64, MAX_INTENT_MS = 3600000 };

#define BOTH(first, second)                            \
    {                                                  \
        { .fields = (first) }, { .fields = (second) }, \
        {                                              \
            0                                          \
        }                                              \
    }

static const struct field which_fields[] = {
    { "passkey", "Its id.", FIELD_TEXT, .required = true, .min = 1, .max = MAX_ID_BYTES },
    { 0 },
};

static const struct field filter_fields[] = {
    { "state", "Only those in this state.", FIELD_TEXT,
      .choices = (const char *const[]){ "pending", "approved", "declined", "expired", "cancelled",
                                        "failed", NULL } },
    { "wait", "First wait until one is pending.", .type = FIELD_FLAG },
    { "timeout_ms", "Give up waiting after this long.", FIELD_DURATION, .max = MAX_DURATION_MS },
    { 0 },
};

static const struct field one_fields[] = {
    { "ceremony", "Its id.", FIELD_TEXT, .required = true, .min = 1, .max = MAX_ID_BYTES },
    { 0 },
};

static const struct field approve_fields[] = {
    { .fields = one_fields },
    { "passkey", "The id of the one to sign in with, if there are several choices.", FIELD_TEXT,
      .min = 1, .max = MAX_ID_BYTES },
    { 0 },
};

static const struct field intent_fields[] = {
    { "reason", "Why, for whoever decides.", FIELD_TEXT, .required = true, .min = 1, .max = 1024 },
    { "kind", "Only for a ceremony of this kind.", FIELD_TEXT,
      .choices = (const char *const[]){ "enrolment", "sign_in", NULL } },
    { "origin", "Only for one of exactly this origin, such as https://example.com.", FIELD_TEXT,
      .max = 300, .check = check_origin },
    { "ttl_ms", "How long it holds. Default: 5 minutes.", FIELD_DURATION, .min = 1,
      .max = MAX_INTENT_MS },
    { 0 },
};

const struct field passkey_fields[] = BOTH(computer_fields, which_fields);
const struct field ceremony_list_fields[] = BOTH(computer_fields, filter_fields);
const struct field ceremony_approve_fields[] = BOTH(computer_fields, approve_fields);
const struct field ceremony_decline_fields[] = BOTH(computer_fields, one_fields);
const struct field session_ceremony_list_fields[] = BOTH(session_fields, filter_fields);
const struct field session_ceremony_approve_fields[] = BOTH(session_fields, approve_fields);
const struct field session_ceremony_decline_fields[] = BOTH(session_fields, one_fields);
const struct field session_ceremony_declare_fields[] = BOTH(session_fields, intent_fields);
