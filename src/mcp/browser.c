/* The tool for the browser. All that a page says is hostile, and is passed on as text. */
#include "base/base64.h"
#include "base/text.h"
#include "mcp/internal.h"

/* Any other action is one of session.act. */
static const struct step {
    const char *action;
    const char *operation;
    const char *fixed; /* arguments, unless the model gives its own */
} steps[] = {
    { "observe", "session.observe", "{\"screenshot\":\"jpeg\"}" },
    { "navigate", "tab.navigate", "{\"tab\":\"active\"}" },
    { "back", "tab.navigate", "{\"tab\":\"active\",\"history\":\"back\"}" },
    { "forward", "tab.navigate", "{\"tab\":\"active\",\"history\":\"forward\"}" },
    { "reload", "tab.navigate", "{\"tab\":\"active\",\"history\":\"reload\"}" },
    { "list_tabs", "tab.list", "{}" },
    { "open_tab", "tab.create", "{}" },
    { "activate_tab", "tab.activate", "{}" },
    { "close_tab", "tab.close", "{\"tab\":\"active\"}" },
    { "ask_person", "control.request", "{}" },
    { "wait_for_person", "control.get", "{\"until_agent\":true,\"timeout_ms\":60000}" },
    { NULL, "session.act", "{}" },
};

const struct field browser_tool_fields[] = {
    { "action", "What to do.", FIELD_TEXT, .required = true,
      .choices = (const char *const[]){ "observe",      "navigate",        "back",
                                        "forward",      "reload",          "click",
                                        "double_click", "right_click",     "move",
                                        "drag",         "scroll",          "type",
                                        "key",          "select",          "wait",
                                        "attach",       "dialog",          "list_tabs",
                                        "open_tab",     "activate_tab",    "close_tab",
                                        "ask_person",   "wait_for_person", NULL } },
    { "url", "Where to go; or for wait, a part of the address to wait for.", FIELD_TEXT, .min = 1,
      .max = 8192 },
    { "reason", "For ask_person: what they are needed for.", FIELD_TEXT, .min = 1, .max = 2000 },
    { 0 },
};

static void add_line(struct use *use, const char *title, const json_t *object, const char *key)
{
    const char *text = get_text(object, key);
    if (!text)
        return;
    buffer_add_text(&use->text, title);
    text_add_cut(&use->text, text, strlen(text));
    text_end_line(&use->text);
}

static void add_screenshot(struct use *use, const json_t *screenshot)
{
    auto_buffer struct buffer bytes = { 0 };
    const char *encoded = get_text(screenshot, "base64");
    if (!encoded)
        return;
    const char *type =
        base64_decode(encoded, strlen(encoded), &bytes) == 0 ? image_type(&bytes) : NULL;
    if (!type || bytes.size > MAX_IMAGE_BYTES || use_add_image(use, type, &bytes) < 0)
        buffer_add_text(&use->text, "[the screenshot is left out: it is not an image of 3 MiB]\n");
    else
        buffer_add_format(&use->text,
                          "[the screenshot is %lld by %lld; x and y count its pixels]\n",
                          (long long)get_integer(screenshot, "width", 0),
                          (long long)get_integer(screenshot, "height", 0));
}

static void add_page(struct use *use, const json_t *seen)
{
    add_line(use, "tab: ", seen, "tab");
    add_line(use, "url: ", seen, "url");
    add_line(use, "title: ", seen, "title");
    add_line(use,
             "a dialog is open; answer it with the action dialog: ", get_member(seen, "dialog"),
             "message");
    add_screenshot(use, get_member(seen, "screenshot"));
    add_line(use, "", seen, "tree");
}

/* So that the next step needs no call between. What was asked for is done, whatever this meets. */
static void look_again(struct use *use)
{
    auto_json json_t *seen = NULL;
    struct cloche_error error;
    auto_json json_t *args = json_pack("{s:s}", "screenshot", "none");
    if (text_equal(get_text(use->given, "action"), "close_tab"))
        json_object_del(use->args, "tab");
    copy_members(args, use->args, (const char *const[]){ "computer", "session", "tab", NULL });
    if (ops_call(use->call, "session.observe", args, &seen, &error) < 0)
        buffer_add_format(&use->text, "[done, but the page cannot be shown: %s]", error.message);
    else
        add_page(use, seen);
}

static void add_tabs(struct use *use, const json_t *tabs)
{
    for (size_t i = 0; i < json_array_size(tabs); i++) {
        const json_t *tab = json_array_get(tabs, i);
        add_line(use, get_flag(tab, "active") ? "active tab: " : "tab: ", tab, "id");
        add_line(use, "  url: ", tab, "url");
        add_line(use, "  title: ", tab, "title");
    }
    if (json_array_size(tabs) == 0)
        buffer_add_text(&use->text, "[there is no tab]");
}

static void add_request(struct use *use, const json_t *control)
{
    const char *url = get_text(get_member(control, "desktop"), "url");
    if (url)
        buffer_add_format(&use->text, "Give the user this link, to open within two minutes: %s",
                          url);
    else
        buffer_add_format(
            &use->text,
            "A person has been asked for. The user takes over in the dashboard of "
            "'cloche serve', or by the link from 'cloche computer link --control %s %s'.",
            get_text(use->args, "computer"), get_text(use->args, "session"));
    buffer_add_text(&use->text, "\nThen use wait_for_person.");
}

TOOL(tool_browser)
{
    const struct step *step = steps;
    while (step->action && !text_equal(step->action, get_text(use->given, "action")))
        step++;
    auto_json json_t *result = NULL;
    if (json_object_update_missing_new(use->args, json_read(step->fixed, strlen(step->fixed))) <
            0 ||
        copy_members(
            use->args, use->given,
            (const char *const[]){ "url", "reason", step->action ? NULL : "action", NULL }) < 0)
        return error_oom(err);
    if (use_call_computer(use, step->operation, &result, err) < 0)
        return error_is(err, "person_in_control") ||
                       (error_is(err, "timeout") && text_equal(step->action, "wait_for_person"))
                   ? error_advise(err, "wait_for_person waits for that")
                   : negative(err->code);
    if (text_equal(step->action, "observe"))
        add_page(use, result);
    else if (text_equal(step->action, "list_tabs"))
        add_tabs(use, get_member(result, "items"));
    else if (text_equal(step->action, "ask_person"))
        add_request(use, result);
    else
        look_again(use);
    return 0;
}
