/* The operations on a session's browser. The pilot judges which arguments go together. */
#include "base/text.h"
#include "ops/handlers.h"

enum {
    MAX_URL_BYTES = 1 << 20,
    MAX_TEXT_BYTES = 1 << 20,
    MAX_PIXELS = 100000,
    MAX_WAIT_MS = 600000
};

#define CHOICES(...)                 \
    .choices = (const char *const[]) \
    {                                \
        __VA_ARGS__, NULL            \
    }
#define TAB_FIELD(...)                                                                     \
    {                                                                                      \
        "tab", "An id, a label, or active.", FIELD_TEXT, .min = 1, .max = 256, __VA_ARGS__ \
    }
#define URL_FIELD(about)                                         \
    {                                                            \
        "url", about, FIELD_TEXT, .min = 1, .max = MAX_URL_BYTES \
    }
#define LABEL_FIELD                                                   \
    {                                                                 \
        "label", "A name to call the tab by.", FIELD_TEXT, .max = 256 \
    }
#define TIMEOUT_FIELD                                                                   \
    {                                                                                   \
        "timeout_ms", "How long to wait.", FIELD_DURATION, .min = 1, .max = MAX_WAIT_MS \
    }
#define PIXELS(name, about)                                                              \
    {                                                                                    \
        name, about, FIELD_NUMBER, .min = -1000L * MAX_PIXELS, .max = 1000L * MAX_PIXELS \
    }
#define REFERENCE(name, about)                       \
    {                                                \
        name, about, FIELD_TEXT, .min = 1, .max = 32 \
    }
#define TEXT(name, about)                              \
    {                                                  \
        name, about, FIELD_TEXT, .max = MAX_TEXT_BYTES \
    }
#define FLAG(name, about)               \
    {                                   \
        name, about, .type = FIELD_FLAG \
    }

const struct field tab_fields[] = SESSION_AND(TAB_FIELD(.required = true));
const struct field tab_create_fields[] =
    SESSION_AND(URL_FIELD("What to open. Default: an empty page."), LABEL_FIELD, TIMEOUT_FIELD);
const struct field tab_label_fields[] = SESSION_AND(TAB_FIELD(.required = true), LABEL_FIELD);
const struct field tab_navigate_fields[] = SESSION_AND(
    TAB_FIELD(.required = true), URL_FIELD("Where to go."),
    { "history", "Or a step in its history.", FIELD_TEXT, CHOICES("back", "forward", "reload") },
    TIMEOUT_FIELD);

const struct field observe_fields[] = SESSION_AND(
    TAB_FIELD(),
    { "screenshot", "Its format. Default: png.", FIELD_TEXT, CHOICES("png", "jpeg", "none") },
    FLAG("tree", "false leaves out the accessibility tree."));

const struct field act_fields[] = SESSION_AND(
    { "action", "What to do.", FIELD_TEXT, .required = true, .choices = browser_actions },
    TAB_FIELD(), PIXELS("x", "Where, in a screenshot's pixels."),
    PIXELS("y", "The same, from the top."),
    REFERENCE("ref", "Or an element, as the tree has it, such as e12."),
    { "modifiers", "Keys to hold meanwhile.", FIELD_TEXT, SHAPE_LIST, .max_items = 4,
      CHOICES("Alt", "Control", "Meta", "Shift") },
    PIXELS("to_x", "Where a drag ends."), PIXELS("to_y", "The same, from the top."),
    REFERENCE("to_ref", "Or the element where it does."),
    PIXELS("dx", "How far to scroll to the right."), PIXELS("dy", "How far to scroll down."),
    TEXT("text", "What to type, to wait for, or to answer a prompt with."),
    FLAG("clear", "Empty the field before typing."), FLAG("submit", "Press Enter after typing."),
    { "origin", "Type only if the frame of ref has this origin, and mask the field.", FIELD_TEXT,
      .max = 300, .check = check_origin },
    { "keys", "A chord such as Control+a, or several with spaces between.", FIELD_TEXT, .min = 1,
      .max = 4096 },
    TEXT("value", "The option to select, by its value or its text."),
    { "duration_ms", "How long to wait, if for nothing else.", FIELD_DURATION, .max = MAX_WAIT_MS },
    URL_FIELD("Wait until the tab's address has this in it."), TIMEOUT_FIELD,
    { "paths", "The files to attach, in the session's folder.", FIELD_TEXT, SHAPE_LIST, .min = 1,
      .max = MAX_PATH_BYTES, .max_items = 32 },
    FLAG("accept", "Accept the dialog, or with false dismiss it."));

CALL_HANDLER(op_browse)
{
    const char *name = request->operation->name;
    const char *verb = text_has_word("session.observe session.act", " ", name)
                           ? text_after(name, "session.")
                           : name;
    return session_browse(request->call, verb, request->args, out, err);
}

const struct field screen_act_fields[] = SESSION_AND(
    { "action", "What to do.", FIELD_TEXT, .required = true,
      CHOICES("open", "activate", "close", "navigate", "back", "forward", "reload", "dialog") },
    TAB_FIELD(), URL_FIELD("Where to go."),
    FLAG("accept", "Accept the dialog, or with false dismiss it."),
    TEXT("text", "What to answer a prompt with."));

STREAM_HANDLER(op_screen)
{
    return request->collect
               ? error_invalid(err, "operation",
                               "the screen is a stream; over HTTP, ask for a WebSocket")
               : screen_open(request->call, request->args, out, err);
}
