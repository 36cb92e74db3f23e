/* The arguments of the operations on a session's agent. */
#include "base/text.h"
#include "ops/handlers.h"

enum { MAX_MESSAGE_BYTES = 32 << 10, MIN_SECRET_BYTES = 4 };

/* As a browser writes it, since that is what it is compared with. */
int check_origin(const char *key, const json_t *value, struct cloche_error *err)
{
    (void)key;
    const char *origin = json_string_value(value);
    const char *secure = text_after(origin, "https://");
    const char *host = secure ? secure : text_after(origin, "http://");
    if (host && *host && !host[strspn(host, "abcdefghijklmnopqrstuvwxyz0123456789.-_:[]")] &&
        !text_equal(strrchr(host, ':'), secure ? ":443" : ":80"))
        return 0;
    return error_say(err, -EINVAL,
                     "give an origin such as https://example.com: in lower case, with no path and "
                     "no default port");
}

static int check_secret_value(const char *key, const json_t *value, struct cloche_error *err)
{
    (void)key;
    if (json_string_length(value) < MIN_SECRET_BYTES)
        return error_say(err, -EINVAL, "it has fewer than %d bytes, and so cannot be kept hidden",
                         MIN_SECRET_BYTES);
    for (const char *at = json_string_value(value); *at; at++)
        if ((uint8_t)*at < ' ')
            return error_say(err, -EINVAL, "it has a line break or another control character");
    return 0;
}

static const struct field typed_secret_fields[] = {
    { "name", "What the model calls it.", FIELD_TEXT, .required = true, .min = 1, .max = 64,
      .check = check_name },
    { "value", "What is typed.", FIELD_TEXT, .required = true, .min = 1, .max = 1024,
      .check = check_secret_value },
    { "origin", "The only one that it is typed on, such as https://example.com.", FIELD_TEXT,
      .required = true, .max = 300, .check = check_origin },
    { 0 },
};

const struct field budget_fields[] = {
    { "max_steps", "Replies of the model. Default: 50.", FIELD_INTEGER, .min = 1, .max = 1000 },
    { "max_tokens", "Read and written, over all steps. Default: 2000000.", FIELD_INTEGER, .min = 1,
      .max = 1000000000 },
    { "max_duration_ms", "Not counting waits for people. Default: 30 minutes.", FIELD_DURATION,
      .min = 1, .max = 86400000 },
    { 0 },
};

const struct field turn_run_fields[] = {
    { .fields = session_fields },
    { "goal", "What the agent is to do.", FIELD_TEXT, .required = true, .min = 1,
      .max = MAX_MESSAGE_BYTES },
    { "secrets", "What it may type, and never sees.", FIELD_OBJECT, SHAPE_LIST, .max_items = 16,
      .fields = typed_secret_fields },
    { .fields = budget_fields },
    { 0 },
};

const struct field turn_fields[] = {
    { .fields = session_fields },
    { "turn", "Its id.", FIELD_TEXT, .required = true, .min = 1, .max = 64 },
    { 0 },
};

const struct field turn_get_fields[] = {
    { .fields = turn_fields },
    { "wait", "Until it has ended, or waits for an answer or a person.", .type = FIELD_FLAG },
    { "timeout_ms", "Give up waiting after this long.", FIELD_DURATION, .max = MAX_DURATION_MS },
    { 0 },
};

const struct field turn_steer_fields[] = {
    { .fields = turn_fields },
    { "text", "What to tell the agent.", FIELD_TEXT, .required = true, .min = 1,
      .max = MAX_MESSAGE_BYTES },
    { 0 },
};

const struct field turn_answer_fields[] = {
    { .fields = turn_steer_fields },
    { "question", "Refuse unless the open question has this id.", FIELD_TEXT, .min = 1, .max = 64 },
    { 0 },
};

const struct field agent_event_fields[] = {
    { .fields = session_fields },
    { "turn", "Only this turn's. A stream then ends with it.", FIELD_TEXT, .min = 1, .max = 64 },
    { "cursor", "Only those after this. Default: all that are kept.", FIELD_TEXT, .min = 1,
      .max = 32 },
    { "limit", "For a page. Default: 200.", FIELD_INTEGER, .min = 1, .max = 1000 },
    { 0 },
};

STREAM_HANDLER(op_follow_agent)
{
    return agent_events_follow(request->call, request->args, out, err);
}
