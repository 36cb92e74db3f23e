/* Anthropic's Messages API. */
#include "agent/model.h"

/* It refuses a block that has only white space. */
static int add_text(json_t *blocks, const char *text)
{
    return text && text[strspn(text, " \t\r\n")]
               ? add_item(blocks, json_pack("{s:s,s:s}", "type", "text", "text", text))
               : 0;
}

static int add_result(json_t *blocks, const json_t *message)
{
    json_t *content = json_array();
    int r = add_text(content, get_text(message, "text"));
    r |= add_text(content, get_text(message, "page"));
    if (get_member(message, "image"))
        r |= add_item(content, json_pack("{s:s,s:{s:s,s:s,s:O}}", "type", "image", "source", "type",
                                         "base64", "media_type", "image/jpeg", "data",
                                         get_member(message, "image")));
    return r | add_item(blocks, json_pack("{s:s,s:O,s:o,s:b}", "type", "tool_result", "tool_use_id",
                                          get_member(message, "id"), "content", content, "is_error",
                                          get_flag(message, "error")));
}

static int add_blocks(json_t *blocks, const json_t *message)
{
    if (has_role(message, "tool"))
        return add_result(blocks, message);
    json_t *thinking = get_member(message, "thinking");
    int r = thinking ? json_array_extend(blocks, thinking) : 0;
    r |= add_text(blocks, get_text(message, "text"));
    size_t i = 0;
    const json_t *call = NULL;
    json_array_foreach(get_member(message, "calls"), i, call)
        r |= add_item(blocks, json_pack("{s:s,s:O,s:O,s:O}", "type", "tool_use", "id",
                                        get_member(call, "id"), "name", get_member(call, "name"),
                                        "input", get_member(call, "arguments")));
    return r;
}

/* Results are the user's, and all that one side says in a row is one message. */
static int add_message(json_t *messages, const json_t *message)
{
    const char *role = has_role(message, "assistant") ? "assistant" : "user";
    json_t *last = json_array_get(messages, json_array_size(messages) - 1);
    auto_json json_t *blocks = json_array();
    int r = add_blocks(blocks, message);
    if (r < 0 || json_array_size(blocks) == 0)
        return r;
    return has_role(last, role)
               ? json_array_extend(get_member(last, "content"), blocks)
               : add_item(messages, json_pack("{s:s,s:O}", "role", role, "content", blocks));
}

static json_t *write_request(const struct model *model, const struct prompt *prompt)
{
    auto_json json_t *messages = json_array();
    auto_json json_t *tools = json_array();
    int r = 0;
    size_t i = 0;
    const json_t *each = NULL;
    json_array_foreach(prompt->messages, i, each)
        r |= add_message(messages, each);
    json_array_foreach(prompt->tools, i, each)
        r |= add_item(tools, json_pack("{s:O,s:O,s:O}", "name", get_member(each, "name"),
                                       "description", get_member(each, "description"),
                                       "input_schema", get_member(each, "parameters")));
    return r < 0 ? NULL
                 : json_pack("{s:s,s:s,s:O,s:O,s:I,s:b}", "model", model->name, "system",
                             prompt->instructions, "messages", messages, "tools", tools,
                             "max_tokens", (json_int_t)prompt->output_tokens, "stream", true);
}

static int begin_block(struct reply *reply, int64_t index, const json_t *block,
                       struct cloche_error *err)
{
    const char *type = get_text(block, "type");
    reply_add_text(&reply->text, block, "text");
    if (text_equal(type, "thinking") || text_equal(type, "redacted_thinking"))
        return reply_open_thought(reply, block) < 0 ? error_oom(err) : 0;
    if (!text_equal(type, "tool_use"))
        return 0;
    int r = reply_add_call(reply, index, get_text(block, "id"), get_text(block, "name"), err);
    /* In a stream it is empty, and its text follows. */
    if (r == 0 && json_object_size(get_member(block, "input")))
        json_write(get_member(block, "input"), &reply_find_call(reply, index)->arguments);
    return r;
}

static void hear_usage(struct reply *reply, const json_t *usage)
{
    int64_t read = get_tokens(usage, "input_tokens", 0) +
                   get_tokens(usage, "cache_creation_input_tokens", 0) +
                   get_tokens(usage, "cache_read_input_tokens", 0);
    reply->input_tokens = GREATER(reply->input_tokens, read);
    reply->output_tokens = get_tokens(usage, "output_tokens", reply->output_tokens);
}

static void hear_stop(struct reply *reply, const char *reason)
{
    if (reason)
        reply->stop = text_has_word("max_tokens model_context_window_exceeded", " ", reason)
                          ? STOP_LENGTH
                      : text_equal(reason, "refusal") ? STOP_REFUSED
                                                      : STOP_DONE;
}

static int hear(struct reply *reply, const json_t *event, struct cloche_error *err)
{
    const json_t *message = get_member(event, "message") ? get_member(event, "message") : event;
    const json_t *delta = get_member(event, "delta");
    int64_t index = get_integer(event, "index", 0);
    hear_usage(reply, get_member(message, "usage"));
    hear_stop(reply, get_text(delta ? delta : message, "stop_reason"));
    size_t i = 0;
    const json_t *block = NULL;
    json_array_foreach(get_member(message, "content"), i, block)
        if (begin_block(reply, (int64_t)i, block, err) < 0)
            return negative(err->code);
    if (get_member(event, "content_block"))
        return begin_block(reply, index, get_member(event, "content_block"), err);
    reply_add_text(&reply->text, delta, "text");
    struct tool_call *call = reply_find_call(reply, index);
    if (call)
        reply_add_text(&call->arguments, delta, "partial_json");
    reply_add_text(&reply->thought, delta, "thinking");
    reply_add_text(&reply->signature, delta, "signature");
    return 0;
}

const struct dialect anthropic_dialect = { "/messages",
                                           "x-api-key: ", "anthropic-version: 2023-06-01",
                                           write_request, hear };
