/* The limit over TCP: one busy-polled connection and the least protocol that
 * does the work, with no checks. Requests are 24 bytes and are sent together;
 * bulk data goes straight between the socket and the region. */
#include "bench.h"
#include <arpa/inet.h>
#include <errno.h>
#include <fcntl.h>
#include <netinet/in.h>
#include <netinet/tcp.h>
#include <sys/uio.h>

struct request { uint16_t op, reply; uint32_t len; uint64_t off, value; };

static int fd;
static struct request queue[1024];
static size_t queued;         /* initiator: requests; target: bytes */
static struct iovec iov[1024]; /* replies to receive (initiator) or send (target) */
static size_t niov;
static uint64_t answer;
static int lend[2]; /* with SPLICE=1, a pipe that lends pages to the socket in place of a copy */

static ssize_t splice_out(struct iovec *v, size_t n) {
    ssize_t total = vmsplice(lend[1], v, n, 0);
    for (ssize_t left = total, k; left > 0; left -= k) must((k = splice(lend[0], NULL, fd, NULL, left, 0)) > 0);
    return total;
}

static void transfer(bool sending, struct iovec *v, size_t n) {
    while (n) {
        struct msghdr m = {.msg_iov = v, .msg_iovlen = n};
        ssize_t k;
        if (sending && lend[1] && (uintptr_t)v->iov_base - (uintptr_t)region < REGION) k = splice_out(v, n < 32 ? n : 32);
        else if (n == 1) k = sending ? send(fd, v->iov_base, v->iov_len, MSG_DONTWAIT) : recv(fd, v->iov_base, v->iov_len, MSG_DONTWAIT);
        else k = sending ? sendmsg(fd, &m, MSG_DONTWAIT) : recvmsg(fd, &m, MSG_DONTWAIT);
        if (k < 0 && errno == EAGAIN) continue;
        must(k > 0);
        for (; n && (size_t)k >= v->iov_len; v++, n--) k -= v->iov_len;
        if (n) v->iov_base = (char *)v->iov_base + k, v->iov_len -= k;
    }
}

static void start(void) {
    struct sockaddr_in a = {.sin_family = AF_INET, .sin_addr.s_addr = getenv("TARGET_NET") ? inet_addr("192.0.2.1") : htonl(INADDR_LOOPBACK)};
    int listener = socket(AF_INET, SOCK_STREAM, 0);
    must(!bind(listener, (void *)&a, sizeof a) && !listen(listener, 1));
    must(!getsockname(listener, (void *)&a, &(socklen_t){sizeof a}));
    fork_pair();
    fd = is_target ? socket(AF_INET, SOCK_STREAM, 0) : accept(listener, 0, 0);
    must(!is_target || !connect(fd, (void *)&a, sizeof a));
    must(!setsockopt(fd, IPPROTO_TCP, TCP_NODELAY, &(int){1}, sizeof(int)));
    if (option("SPLICE")) must(!pipe(lend) && fcntl(lend[1], F_SETPIPE_SZ, MIB) > 0);
    region = local = private_region();
}

static void send_queue(const void *payload, size_t len) {
    struct iovec v[] = {{queue, queued * sizeof *queue}, {(void *)payload, len}};
    if (len && lend[1]) transfer(true, v, 1), transfer(true, v + 1, 1); /* the queue is reused: never lend it */
    else if (queued) transfer(true, v, len ? 2 : 1);
    queued = 0;
}

static void enqueue(struct request r, void *reply, size_t len) {
    if (queued == sizeof queue / sizeof *queue) send_queue(NULL, 0);
    if ((r.reply = reply != NULL)) iov[niov++] = (struct iovec){reply, len};
    queue[queued++] = r;
}

static void put(const void *src, size_t off, size_t len, bool last) {
    enqueue((struct request){PUT, 0, len, off, *(uint64_t *)src}, last ? &answer : NULL, 8);
    if (len > 8) send_queue(src, len);
}
static void get(void *dst, size_t off, size_t len, bool last) { enqueue((struct request){GET, 0, len, off}, dst, len); }
static void add(size_t off, bool last) { enqueue((struct request){ADD, 0, 8, off, 1}, last ? &answer : NULL, 8); }
static uint64_t fadd(size_t off) { return add(off, true), flush(), answer; }
static void flush(void) { send_queue(NULL, 0), transfer(false, iov, niov), niov = 0; }

static void progress(void) {
    if (!is_target) return;
    size_t room = w.op == PUT && w.len > 8 ? sizeof *queue : sizeof queue; /* leave payloads in the socket */
    ssize_t k = recv(fd, (char *)queue + queued, room - queued, MSG_DONTWAIT);
    if (k <= 0) return;
    size_t n = (queued + k) / sizeof *queue;
    for (struct request *r = queue; r < queue + n; r++) {
        uint64_t *p = &region[r->off / 8];
        if (r + 16 < queue + n) __builtin_prefetch(&region[r[16].off / 8], 1);
        if (r->op == ADD) answer = __atomic_fetch_add(p, r->value, __ATOMIC_SEQ_CST);
        else if (r->op == PUT && r->len == 8) *p = r->value;
        else if (r->op == PUT) transfer(false, &(struct iovec){p, r->len}, 1);
        if (r->reply) iov[niov++] = r->op == GET ? (struct iovec){p, r->len} : (struct iovec){&answer, 8};
    }
    transfer(true, iov, niov), niov = 0;
    queued = (queued + k) % sizeof *queue;
    memmove(queue, queue + n, queued);
}

static void stop(void) {}
