package engine

import "slices"

// tiny is the longest request or reply that is copied to save the kernel a buffer.
const tiny = 160

// joinRequests copies the requests of many frames into one buffer if they are all
// tiny, as blocking calls' are. Each buffer costs a system call more than that.
func (r *requester) joinRequests(pending []*frame) []byte {
	if len(pending) < 2 {
		return nil
	}
	r.joint = r.joint[:0]
	for _, f := range pending {
		if len(f.request.bufs) > 1 || len(f.head) > tiny {
			return nil
		}
		r.joint = append(r.joint, f.request.bufs[0]...)
	}
	return r.joint
}

// joinReplies returns one buffer for the replies of such frames.
func (r *requester) joinReplies(pending []*frame) []byte {
	if len(pending) < 2 {
		return nil
	}
	n := 0
	for _, f := range pending {
		if len(f.reply.bufs) > 1 || len(f.tail) > tiny {
			return nil
		}
		n += len(f.reply.bufs[0])
	}
	r.joint = slices.Grow(r.joint[:0], n)
	return r.joint[:n]
}
