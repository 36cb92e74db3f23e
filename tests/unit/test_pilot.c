#include "pilot/cdp.h"
#include "pilot/keys.h"
#include "pilot/rfb.h"
#include "pilot/tree.h"
#include "unit.h"

static void chords_name_the_key_and_its_modifiers(void **state)
{
    static const struct {
        const char *chord, *name, *code;
        int modifiers, number;
    } cases[] = {
        { "a", "a", "KeyA", 0, 65 },
        { "A", "A", "KeyA", KEY_SHIFT, 65 },
        { "Control+A", "a", "KeyA", KEY_CONTROL, 65 },
        { "ctrl+shift+t", "T", "KeyT", KEY_CONTROL | KEY_SHIFT, 84 },
        { "Shift+1", "!", "Digit1", KEY_SHIFT, 49 },
        { "Control++", "+", "Equal", KEY_CONTROL | KEY_SHIFT, 187 },
        { " RETURN ", "Enter", "Enter", 0, 13 },
        { "Alt+f12", "F12", "F12", KEY_ALT, 123 },
        { "Space", " ", "Space", 0, 32 },
        { "Shift", "Shift", "ShiftLeft", 0, 16 },
        { "😀", "😀", "", 0, 0 },
    };
    for (size_t i = 0; i < ARRAY_SIZE(cases); i++) {
        struct chord chord;
        struct cloche_error err;
        const char *text = cases[i].chord;
        assert_ok(chord_parse(&text, &chord, &err));
        assert_string_equal(text, "");
        assert_string_equal(chord.key.name, cases[i].name);
        assert_string_equal(chord.key.code, cases[i].code);
        assert_int_equal(chord.modifiers, cases[i].modifiers);
        assert_int_equal(chord.key.number, cases[i].number);
    }
}

static void what_is_no_chord_is_refused(void **state)
{
    const char *bad[] = { "", "Control+", "a+b", "F25", "F0", "Entr", "\x01", "Control+ a" };
    for (size_t i = 0; i < ARRAY_SIZE(bad); i++) {
        struct chord chord;
        struct cloche_error err;
        assert_int_equal(chord_parse(&bad[i], &chord, &err), -EINVAL);
    }
}

static void keysyms_of_every_kind_become_keys(void **state)
{
    static const struct {
        uint32_t keysym;
        const char *name;
    } cases[] = { { 'q', "q" },    { 0xe9, "é" },       { 0x6d6, "ж" },     { 0x20ac, "€" },
                  { 0xffb7, "7" }, { 0xff8d, "Enter" }, { 0x101f600, "😀" }, { 0xffbe, "F1" } };
    struct key key;
    for (size_t i = 0; i < ARRAY_SIZE(cases); i++) {
        assert_true(key_from_keysym(cases[i].keysym, &key));
        assert_string_equal(key.name, cases[i].name);
    }
    const uint32_t none[] = { 0, 0x7f, 0xfe03, 0x100d800, 0x1110000, UINT32_MAX };
    for (size_t i = 0; i < ARRAY_SIZE(none); i++)
        assert_false(key_from_keysym(none[i], &key));
}

#define NODE(id, role, name, rest)                                          \
    "{'nodeId':'" #id "','backendDOMNodeId':" #id ",'role':{'value':'" role \
    "'},'name':{'value':'" name "'}" rest "}"
#define HOLDS(ids) ",'childIds':[" ids "]"
#define AND(...) "," NODE(__VA_ARGS__)

static int64_t refer(void *context, size_t frame, int64_t node)
{
    return 100 * (int64_t)frame + node;
}

static void assert_tree(const char *page, const char *inner, size_t max_bytes, const char *expected)
{
    auto_json json_t *outer_nodes = parse(page);
    auto_json json_t *inner_nodes = inner ? parse(inner) : NULL;
    struct tree_frame frames[] = { { outer_nodes }, { inner_nodes, 0, 2 } };
    auto_buffer struct buffer out = { 0 };
    tree_render(&(struct tree_source){ frames, 2, refer }, max_bytes, &out);
    assert_string_equal(buffer_text(&out), expected);
}

// clang-format off
static void the_tree_keeps_only_what_tells_something(void **state)
{
    assert_tree("[" NODE(1, "RootWebArea", "Title", HOLDS("'2'"))
                AND(2, "generic", "", HOLDS("'3','5','7','8'"))
                AND(3, "button", "Go", HOLDS("'4'"))
                AND(4, "StaticText", "Go", "")
                AND(5, "textbox", "Pin", ",'value':{'value':'•••'}" HOLDS("'6'"))
                AND(6, "StaticText", "•••", "")
                AND(7, "checkbox", "A", ",'properties':[{'name':'checked','value':{'value':'true'}}]")
                AND(8, "link", "Hidden", ",'ignored':true") "]", NULL, 1000,
                "button \"Go\" [e3]\ntextbox \"Pin\" [e5] filled\ncheckbox \"A\" [e7] checked\n");
}

static void a_frame_is_shown_in_its_place(void **state)
{
    const char *page = "[" NODE(2, "Iframe", "", "") "]";
    assert_tree(page, "[" NODE(2, "link", "In", "") "]", 1000,
                "iframe [e2]\n  link \"In\" [e102]\n");
    assert_tree(page, NULL, 1000, "iframe [e2]\n  (cut: too large, or it did not answer)\n");
}

static void cycles_end_and_text_cannot_pose_as_a_line(void **state)
{
    assert_tree("[" NODE(1, "list\\nx", "a\\nb\\u0022", HOLDS("'1','2','2','9'"))
                AND(2, "link", "", HOLDS("'1'")) "]", NULL, 1000,
                "list \"a\\nb\\\"\" [e1]\n  link [e2]\n");
}

static void the_tree_is_cut_after_its_last_whole_line(void **state)
{
    const char *page = "[" NODE(1, "list", "", HOLDS("'3'")) AND(3, "link", "", "") "]";
    assert_tree(page, NULL, 22, "list [e1]\n  link [e3]\n");
    assert_tree(page, NULL, 21, "list [e1]\n(cut: the page goes on, but the tree ends at 21 bytes)\n");
}
// clang-format on

static void assert_parses_as(const char *message, const char *expected)
{
    auto_free char *text = strdup(message);
    for (char *quote = text; (quote = strchr(quote, '\''));)
        *quote = '"';
    auto_json json_t *got = cdp_parse(text, strlen(text));
    auto_json json_t *wanted = parse(expected);
    assert_true(json_equal(got, wanted));
}

static void any_string_of_a_page_can_be_parsed(void **state)
{
    assert_parses_as("{'a':'\\u0000\\udc00\\ud83d\\ude00\\ud83d\\\\u0000\xff'}",
                     "{'a':'\\ufffd\\ufffd😀\\ufffd\\\\u0000?'}");
}

static void short_cuts_in_parsing_change_nothing_that_is_read(void **state)
{
    const char *picture = "{'id':1,'result':{'data':'QUJD'},'sessionId':'s'}";
    assert_parses_as(picture, picture);
    assert_parses_as(
        "{'id':1,'result':{'nodes':[{'nodeId':'1','name':{'type':'x','value':"
        "'\\'type\\':]','sources':[{'a':'}'}]}},{'nodeId':'2','role':{'value':"
        "'InlineTextBox'},'chromeRole':{}}]}}",
        "{'id':1,'result':{'nodes':[{'nodeId':'1','name':{'value':'\\'type\\':]'}}]}}");
}

static void pasted_text_is_bounded_and_becomes_utf8(void **state)
{
    struct rfb rfb = { RFB_RUNNING, 800, 600 };
    struct rfb_input input = { 0 };
    auto_buffer struct buffer out = { 0 };
    const uint8_t paste[] = { 6, 0, 0, 0, 0, 0, 0, 2, 'a', 0xe9 };
    assert_int_equal(rfb_receive(&rfb, paste, sizeof(paste) - 1, &input, &out), 0);
    assert_int_equal(rfb_receive(&rfb, paste, sizeof(paste), &input, &out), sizeof(paste));
    auto_free char *text = input.text;
    assert_string_equal(text, "aé");
    assert_int_equal(rfb_receive(&rfb, (uint8_t[]){ 6, 0, 0, 0, 0, 1, 0, 0 }, 8, &input, &out), 0);
    assert_int_equal(rfb_receive(&rfb, (uint8_t[]){ 6, 0, 0, 0, 0, 1, 0, 1 }, 8, &input, &out),
                     -E2BIG);
}

RUN_TESTS(cmocka_unit_test(chords_name_the_key_and_its_modifiers),
          cmocka_unit_test(what_is_no_chord_is_refused),
          cmocka_unit_test(keysyms_of_every_kind_become_keys),
          cmocka_unit_test(the_tree_keeps_only_what_tells_something),
          cmocka_unit_test(a_frame_is_shown_in_its_place),
          cmocka_unit_test(cycles_end_and_text_cannot_pose_as_a_line),
          cmocka_unit_test(the_tree_is_cut_after_its_last_whole_line),
          cmocka_unit_test(any_string_of_a_page_can_be_parsed),
          cmocka_unit_test(short_cuts_in_parsing_change_nothing_that_is_read),
          cmocka_unit_test(pasted_text_is_bounded_and_becomes_utf8))
