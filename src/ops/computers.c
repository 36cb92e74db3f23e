/* The arguments of the operations on computers as a whole. */
#include "model/network.h"
#include "ops/handlers.h"

#define DAY_MS INT64_C(86400000)
#define TIME(name, about)                                             \
    {                                                                 \
        name, about, FIELD_DURATION, .min = 1000, .max = 365 * DAY_MS \
    }

const struct field computer_fields[] = {
    { "computer", "A name or an id.", FIELD_TEXT, .required = true, .min = 1,
      .max = MAX_KEY_BYTES },
    { 0 },
};

const struct field version_fields[] = {
    { "if_version", "Refuse unless it is at this version, as If-Match does.", FIELD_INTEGER,
      .min = 1, .max = INT64_MAX },
    { 0 },
};

const struct field computer_change_fields[] = { { .fields = computer_fields },
                                                { .fields = version_fields },
                                                { 0 } };

static const struct field label_fields[] = {
    { "labels", "Strings to search by.", FIELD_TEXT, SHAPE_MAP, .max = MAX_LABEL_BYTES,
      .max_items = MAX_LABELS, .check = check_label },
    { 0 },
};

static const struct field changeable_fields[] = {
    TIME("idle_ms", "It is saved and stopped after this long without use. Default: the policy's."),
    { "location", "The operator's egress proxy to browse through. Empty is none.", FIELD_TEXT,
      .max = MAX_NAME_BYTES },
    { 0 },
};

const struct field computer_create_fields[] = {
    { .fields = realm_fields },
    { "name", "Unique among the owner's computers.", FIELD_TEXT, .min = 1, .max = MAX_NAME_BYTES,
      .check = check_name },
    { "start", "false only registers it. Default: true.", .type = FIELD_FLAG },
    { "image", "One that has Chromium and an X server. Default: host.", FIELD_NAME, .min = 1,
      .max = MAX_PATH_BYTES },
    { .fields = size_fields },
    { "network", "The network policy, for its browser and its shells.", FIELD_OBJECT,
      .fields = network_fields },
    { "width", "Of a page, in pixels. Default: 1280.", FIELD_INTEGER, .min = 320, .max = 3840 },
    { "height", "Default: 800.", FIELD_INTEGER, .min = 240, .max = 2160 },
    { .fields = label_fields },
    { .fields = changeable_fields },
    TIME("max_age_ms",
         "It is saved and stopped this long after each start. Default: the policy's."),
    { 0 },
};

const struct field computer_update_fields[] = { { .fields = computer_change_fields },
                                                { .fields = relabel_fields },
                                                { .fields = changeable_fields },
                                                { 0 } };
const struct field computer_list_fields[] = { { .fields = realm_fields },
                                              { .fields = label_fields },
                                              { 0 } };

const struct field computer_token_fields[] = {
    { .fields = computer_fields },
    TIME("ttl_ms", "How long it is good for. Default: a day."),
    { 0 },
};

const struct field computer_policy_fields[] = {
    { "owner", "Whose. Default: everybody's, where they have none of their own.", FIELD_TEXT,
      .min = 1, .max = MAX_OWNER_BYTES, .check = check_owner },
    { "max_computers", "Default: 100.", FIELD_INTEGER, .max = 100000 },
    { "max_sessions", "Of each. Default: 16.", FIELD_INTEGER, .max = 64 },
    TIME("min_idle_ms", "The shortest idle timeout. Default: a second."),
    TIME("default_idle_ms", "Default: 15 minutes."),
    TIME("max_idle_ms", "The longest. Default: a day."),
    TIME("max_age_ms", "The longest that a runtime lasts. Default: a day."),
    { 0 },
};

const struct field location_fields[] = {
    { "name", "Its name.", FIELD_TEXT, .required = true, .min = 1, .max = MAX_NAME_BYTES,
      .check = check_name },
    { 0 },
};

const struct field location_set_fields[] = {
    { .fields = location_fields },
    /* Not text, whose check would quote it. */
    { "proxy", "The URL of a proxy. It is never given back.", FIELD_ANY, .required = true,
      .max = 1024 },
    { "description", "For whoever chooses one.", FIELD_TEXT, .max = 256 },
    { 0 },
};

const struct field report_fields[] = {
    { .fields = computer_fields },
    { "report", "Its id.", FIELD_TEXT, .required = true, .min = 1, .max = 32 },
    { 0 },
};

const struct field orphan_fields[] = {
    { .fields = computer_fields },
    { "orphan", "Its id.", FIELD_TEXT, .required = true, .min = 1, .max = 64 },
    { 0 },
};

const struct field orphan_claim_fields[] = {
    { .fields = orphan_fields },
    { "session", "Whose it becomes.", FIELD_TEXT, .required = true, .min = 1,
      .max = MAX_SESSION_NAME_BYTES },
    { 0 },
};

CALL_HANDLER(op_orphans)
{
    return computer_orphans(request->call, request->operation->name, request->args, out, err);
}

const struct field handoff_fields[] = {
    { .fields = computer_fields },
    { "session", "Only this one's.", FIELD_TEXT, .min = 1, .max = MAX_SESSION_NAME_BYTES },
    { "cursor",
      "Start after the one that had this. Default: the oldest that is kept; for a stream, now.",
      FIELD_TEXT, .min = 1, .max = 32 },
    { 0 },
};

STREAM_HANDLER(op_follow_handoffs)
{
    return handoffs_follow(request->call, request->args, out, err);
}
