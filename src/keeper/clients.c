/* Connections from the library. Only the owner of CLOCHE_HOME can reach the socket. */
#include <sys/socket.h>
#include <sys/un.h>

#include "base/fd.h"
#include "keeper/command.h"
#include "model/home.h"
#include "wire/rights.h"

static void client_free(struct client *client)
{
    deadlines_count_client(client, false);
    reader_forget(client);
    loan_end(client);
    loop_watch(&client->keeper->loop, &client->watch, client->channel.fd, 0);
    channel_close(&client->channel);
    LIST_REMOVE(client, link);
    free(client);
}

void client_rewatch(struct client *client)
{
    /* An answered client is freed from the loop, as soon as its socket is writable. */
    bool sending = channel_is_backlogged(&client->channel) || client->role == CLIENT_ANSWERED;
    uint32_t events = client->role == CLIENT_ASKING ? EPOLLIN : EPOLLRDHUP;
    loop_watch(&client->keeper->loop, &client->watch, client->channel.fd,
               events | (sending ? EPOLLOUT : 0));
}

void client_reply(struct client *client, const json_t *value)
{
    BEST_EFFORT(rpc_send_json(&client->channel, RPC_REPLY, value ? value : json_null()));
    client->role = CLIENT_ANSWERED;
    client_rewatch(client);
}

void client_refuse(struct client *client, const struct cloche_error *error)
{
    BEST_EFFORT(rpc_send_error(&client->channel, error));
    client->role = CLIENT_ANSWERED;
    client_rewatch(client);
}

void clients_reply(struct keeper *keeper, enum client_role role, const json_t *value)
{
    struct client *client = NULL;
    LIST_FOREACH(client, &keeper->clients, link)
        if (client->role == role)
            client_reply(client, value);
}

void client_hand_over(struct client *client, int fd)
{
    BEST_EFFORT(rights_send(client->channel.fd, 0, &fd, fd >= 0 ? 1 : 0));
}

static int read_request(struct client *client)
{
    struct frame frame;
    int r = channel_receive(&client->channel, &frame);
    if (r <= 0)
        return r;
    struct cloche_error error;
    auto_json json_t *request = NULL;
    if (frame.type != RPC_REQUEST || rpc_read_json(&frame, &request, &error) < 0)
        return -EBADMSG;
    request_dispatch(client, get_text(request, "verb"), get_member(request, "args"));
    return 0;
}

static void on_client(struct watch *watch, uint32_t events)
{
    struct client *client = CONTAINER_OF(watch, struct client, watch);
    int r = 0;
    if (client->role == CLIENT_ASKING)
        r = read_request(client);
    else
        r = events & ~(uint32_t)EPOLLOUT ? -EPIPE : channel_flush(&client->channel);
    if (r == 0 && client->role == CLIENT_READING) {
        reader_feed(client);
        command_rewatch(client->command);
    }
    if (r < 0 || (client->role == CLIENT_ANSWERED && !channel_is_backlogged(&client->channel)))
        client_free(client);
    else
        client_rewatch(client);
}

struct client *client_take(struct keeper *keeper, struct channel *channel)
{
    struct client *client = calloc(1, sizeof(*client));
    if (!client)
        return NULL;
    *client = (struct client){ .keeper = keeper, .channel = *channel, .watch.ready = on_client };
    *channel = channel_take(-1, 0);
    LIST_INSERT_HEAD(&keeper->clients, client, link);
    return client;
}

static void on_connection(struct watch *watch, uint32_t events)
{
    (void)events;
    struct keeper *keeper = CONTAINER_OF(watch, struct keeper, listen_watch);
    int fd = accept4(keeper->listen_fd, NULL, NULL, SOCK_CLOEXEC | SOCK_NONBLOCK);
    struct channel channel = channel_take(fd, RPC_MAX_BYTES);
    struct client *client = channel.fd < 0 ? NULL : client_take(keeper, &channel);
    channel_close(&channel);
    if (client)
        on_client(&client->watch, EPOLLIN);
    /* Out of descriptors, the socket stays ready: this keeps the loop from spinning. */
    else if (errno != EAGAIN)
        usleep(1000);
}

int clients_listen(struct keeper *keeper, struct cloche_error *err)
{
    /* Relative to the working directory, since the whole path may not fit. */
    struct sockaddr_un address = { .sun_family = AF_UNIX, .sun_path = SANDBOX_SOCKET };
    keeper->listen_fd = socket(AF_UNIX, SOCK_STREAM | SOCK_CLOEXEC | SOCK_NONBLOCK, 0);
    if (keeper->listen_fd < 0 ||
        bind(keeper->listen_fd, (struct sockaddr *)&address, sizeof(address)) < 0 ||
        listen(keeper->listen_fd, SOMAXCONN) < 0)
        return error_errno(err, "make the keeper's socket");
    keeper->listen_watch.ready = on_connection;
    loop_watch(&keeper->loop, &keeper->listen_watch, keeper->listen_fd, EPOLLIN);
    return 0;
}

void clients_stop_listening(struct keeper *keeper)
{
    loop_watch(&keeper->loop, &keeper->listen_watch, keeper->listen_fd, 0);
    close_fd(&keeper->listen_fd);
}
