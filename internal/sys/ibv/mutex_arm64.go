package ibv

const mutexWords = 6 // in a pthread_mutex_t
