/* What reaches the pilot from strangers: a viewer's RFB messages, and what Chromium says of pages.
 */
#include "base/text.h"
#include "fuzz.h"
#include "pilot/cdp.h"
#include "pilot/keys.h"
#include "pilot/rfb.h"
#include "pilot/tree.h"

enum { WIDTH = 800, HEIGHT = 600, TREE_BYTES = 1000 };

static void as_viewer(struct rfb rfb, const uint8_t *data, size_t size)
{
    auto_buffer struct buffer out = { 0 };
    while (size > 0) {
        struct rfb_input input = { 0 };
        int used = rfb_receive(&rfb, data, size, &input, &out);
        auto_free char *text = input.text;
        if (used <= 0) {
            REQUIRE(input.kind == RFB_NOTHING);
            return;
        }
        struct key key;
        REQUIRE((size_t)used <= size && input.x < WIDTH && input.y < HEIGHT);
        REQUIRE((input.kind == RFB_PASTE) == (text != NULL));
        REQUIRE(!text || utf8_is_valid(text, strlen(text)));
        REQUIRE(!key_from_keysym(input.keysym, &key) || utf8_is_valid(key.name, strlen(key.name)));
        data += used;
        size -= (size_t)used;
    }
}

static int64_t refer(void *context, size_t frame, int64_t node)
{
    (void)context, (void)frame;
    return node;
}

static void as_chromium(const char *head, const uint8_t *data, size_t size)
{
    auto_buffer struct buffer text = { 0 };
    buffer_add_text(&text, head);
    buffer_add(&text, data, size);
    REQUIRE(buffer_text(&text));
    auto_json json_t *message = cdp_parse((char *)text.data, strlen((char *)text.data));
    struct tree_frame frame = { get_member(get_member(message, "result"), "nodes") };
    auto_buffer struct buffer out = { 0 };
    tree_render(&(struct tree_source){ &frame, 1, refer }, TREE_BYTES, &out);
    REQUIRE(out.size < TREE_BYTES + 100 && utf8_is_valid(out.data, out.size));
}

int LLVMFuzzerTestOneInput(const uint8_t *data, size_t size)
{
    as_viewer((struct rfb){ RFB_AT_VERSION, WIDTH, HEIGHT }, data, size);
    as_viewer((struct rfb){ RFB_RUNNING, WIDTH, HEIGHT, .utf8_paste = true }, data, size);
    rfb_picture_fits(data, size, WIDTH, HEIGHT);
    as_chromium("{\"id\":1,\"result\":{\"data\":\"", data, size);
    as_chromium("{\"id\":1,\"result\":{\"nodes\":[", data, size);
    return 0;
}
