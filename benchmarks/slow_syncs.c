/* Loaded with LD_PRELOAD, this makes each sync take DELAY_NANOSECONDS more, and adds one byte to COUNT_FILE for it. */

#define _GNU_SOURCE
#include <errno.h>
#include <fcntl.h>
#include <sys/syscall.h>
#include <time.h>
#include <unistd.h>

static int delayed(long call, int file) {
    struct timespec left = {0, DELAY_NANOSECONDS};
    while (nanosleep(&left, &left) && errno == EINTR) {
    }
    int count = open(COUNT_FILE, O_WRONLY | O_APPEND);
    if (count >= 0) {
        write(count, ".", 1);
        close(count);
    }
    return syscall(call, file);
}

int fsync(int file) { return delayed(SYS_fsync, file); }

int fdatasync(int file) { return delayed(SYS_fdatasync, file); }
