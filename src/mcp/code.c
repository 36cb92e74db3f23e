/* The tool for code. */
#include "base/base64.h"
#include "base/text.h"
#include "mcp/internal.h"

enum { MAX_IMAGES = 8, MAX_RESULTS = 20 };

static void add_part(struct use *use, const char *title, const json_t *text)
{
    if (json_string_length(text) == 0)
        return;
    buffer_add_text(&use->text, title);
    text_add_cut(&use->text, json_string_value(text), json_string_length(text));
}

/* What is no image would make the model's provider refuse the whole conversation. */
static void add_image(struct use *use, const char *encoded)
{
    auto_buffer struct buffer bytes = { 0 };
    const char *type =
        base64_decode(encoded, strlen(encoded), &bytes) == 0 ? image_type(&bytes) : NULL;
    if (!type || bytes.size > MAX_IMAGE_BYTES || json_array_size(use->images) == MAX_IMAGES ||
        use_add_image(use, type, &bytes) < 0)
        buffer_add_format(&use->text, "[an image is left out: up to %d of 3 MiB are shown]\n",
                          MAX_IMAGES);
}

static void add_results(struct use *use, const json_t *results)
{
    size_t count = json_array_size(results);
    for (size_t i = 0; i < count; i++) {
        const json_t *result = json_array_get(results, i);
        const char *image = get_text(result, get_text(result, "png") ? "png" : "jpeg");
        if (i >= MAX_RESULTS / 2 && i + MAX_RESULTS / 2 < count)
            continue;
        add_part(use, get_flag(result, "main") ? "[value]\n" : "[display]\n",
                 get_member(result, "text"));
        if (image)
            add_image(use, image);
    }
    if (count > MAX_RESULTS)
        buffer_add_format(&use->text, "[%zu results are left out]\n", count - MAX_RESULTS);
}

static void add_failure(struct use *use, const json_t *execution)
{
    const json_t *error = get_member(execution, "error");
    const json_t *traceback = get_member(error, "traceback");
    const json_t *notes = get_member(execution, "notes");
    use->failed = error != NULL;
    add_part(use, "[error]\n", traceback);
    if (error && (get_text(execution, "message") || !json_string_length(traceback))) {
        add_part(use, "[error]\n", get_member(error, "name"));
        add_part(use, "", get_member(error, "value"));
    }
    for (size_t i = 0; i < json_array_size(notes); i++)
        buffer_add_format(&use->text, "[%s]\n", get_text(json_array_get(notes, i), "message"));
}

TOOL(tool_run_code)
{
    auto_json json_t *execution = NULL;
    if (set_integer(use->args, "timeout_ms",
                    get_integer(use->given, "timeout_ms", DEFAULT_TIMEOUT_MS)) < 0 ||
        set_integer(use->args, "max_output_bytes", 2L * MAX_SHOWN_BYTES) < 0)
        return error_oom(err);
    if (use_call(use, &execution, err) < 0)
        return negative(err->code);
    add_part(use, "", get_member(execution, "stdout"));
    add_part(use, "[stderr]\n", get_member(execution, "stderr"));
    add_results(use, get_member(execution, "results"));
    add_failure(use, execution);
    if (use->text.size == 0)
        buffer_add_text(&use->text, "[it ran, with no output and no value]");
    return 0;
}
