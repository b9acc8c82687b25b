package tcp

// Flush makes an encryptedStream a transport.Flusher.
func (s *encryptedStream) Flush() (held bool, err error) {
	err = s.flush()
	return len(s.ciphers.Unsent) > 0, err
}
