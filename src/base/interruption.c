#include "base/interruption.h"

#include "base/memory.h"

#include <signal.h>
#include <stdatomic.h>

static const int STOP_SIGNALS[] = {SIGINT, SIGTERM, SIGHUP};
/* A signal handler has nowhere else to write, and may run on any thread. */
static atomic_bool interrupted;

static void note_interruption(int signal_number)
{
    (void)signal_number;
    interrupted = true;
}

void interruption_watch(void)
{
    for (size_t i = 0; i < COUNT_OF(STOP_SIGNALS); i++) {
        struct sigaction action = {.sa_handler = note_interruption, .sa_flags = SA_RESTART}, old;
        /* nohup asks for SIGHUP to be ignored, and is obeyed. */
        sigaction(STOP_SIGNALS[i], NULL, &old);
        if (STOP_SIGNALS[i] != SIGHUP || old.sa_handler != SIG_IGN)
            sigaction(STOP_SIGNALS[i], &action, NULL);
    }
}

bool interruption_requested(void)
{
    return interrupted;
}
