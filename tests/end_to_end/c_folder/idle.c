/* After its work, every thread of a pool comes to sleep in the kernel. One that spins or yields never does. */
#include "support.h"

#include <dirent.h>
#include <time.h>

#include "net_pool.h"

enum { THREADS = 3, MOST_LOOKS = 6000 };

static int sleeping_threads(void) {
    int count = 0;
    DIR *threads = opendir("/proc/self/task");
    for (struct dirent *thread; (thread = readdir(threads));) {
        char path[300], state;
        if (thread->d_name[0] == '.') continue;
        snprintf(path, sizeof path, "/proc/self/task/%s/stat", thread->d_name);
        FILE *file = fopen(path, "r");
        assert(file && fscanf(file, "%*d %*s %c", &state) == 1 && fclose(file) == 0);
        count += state == 'S';
    }
    closedir(threads);
    return count;
}

static void nothing(void *argument, ptrdiff_t begin, ptrdiff_t end) {
    assert(!argument && begin < end);
}

int main(void) {
    static net_pool pool;
    assert(net_pool_start(&pool, THREADS) == 0);
    for (int round = 0; round < 2; ++round) {
        net_pool_run(&pool, nothing, NULL, THREADS);
        for (int looks = 0; sleeping_threads() < THREADS - 1; ++looks) {
            assert(looks < MOST_LOOKS);
            nanosleep(&(struct timespec){.tv_nsec = 10000000}, NULL);
        }
    }
    net_pool_stop(&pool);
    return 0;
}
