/* cloche serve and cloche mcp. */
#include "base/text.h"
#include "cli/cli.h"
#include "mcp/mcp.h"
#include "model/serve.h"
#include "provider/native/native.h"

VERB(verb_serve)
{
    if (option_store(cli->args, "json", json_boolean(cli->json), err) < 0 ||
        schema_check(serve_fields, cli->args, err) < 0)
        return negative(err->code);
    auto_buffer struct buffer text = { 0 };
    json_write(cli->args, &text);
    if (!buffer_text(&text))
        return error_oom(err);
    char path[PATH_MAX];
    int r = program_find("cloche-serve", path);
    if (r == 0)
        r = or_errno(execv(path, (char *const[]){ path, (char *)text.data, NULL }));
    return program_failed(path, r, err);
}

/* A mistake shows now, to the user, and not at the first call, to the model. */
VERB(verb_mcp)
{
    auto_json json_t *sandbox = NULL;
    bool given = get_member(cli->args, "sandbox");
    struct mcp_session session = { .computer = get_text(cli->local, "computer") };
    cli->lasting = true;
    if (given && (json_object_size(cli->args) > 1 || cli->operand_count > 0))
        return error_say(err, -EINVAL,
                         "--sandbox has its spec already; give no other flag, and no image");
    if (given) {
        int r = cli_call(cli, "sandbox.get", &sandbox, err);
        session.sandbox = get_text(sandbox, "id");
        return r < 0 ? r : mcp_serve_stdio(&cli->call, session, err);
    }
    if (cli_set_operand(cli, "image", 0, err) < 0 || cli_read_secrets(cli, err) < 0 ||
        (cli_takes_image(cli) && !get_member(cli->args, "image") &&
         option_store(cli->args, "image", json_string("host"), err) < 0) ||
        cli_connect(cli, err) < 0 || ops_check(&cli->call, "sandbox.create", cli->args, err) < 0)
        return negative(err->code);
    cli->call.progress = NULL;
    session.spec = cli->args;
    return mcp_check_computer(&session, &cli->call, err) < 0
               ? negative(err->code)
               : mcp_serve_stdio(&cli->call, session, err);
}
