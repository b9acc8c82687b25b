package key

import (
	"bytes"
	"regexp"
	"slices"
	"strings"
	"sync"
	"unicode"
)

// No test can prove that a key is random. The rules here only recognise what people and
// their tools put in a key's place by mistake. Each asks for so much structure that a random
// key all but never has it, which TestRandomKeysAreAccepted measures.

// These are the mistakes. Each completes the sentence "the key in SOURCE ...".
const (
	unexpanded = "is a command, a variable or a placeholder that nothing has expanded"
	aPath      = "is the path of a file or a folder, which goes in $YONDER_KEY_FILE"
	passphrase = "is made of words, as a passphrase or a placeholder is, and could be guessed"
	repetition = "repeats a few characters or counts through them, and could be guessed"
)

// A mistakePattern matches one form of a mistake.
type mistakePattern struct {
	mistake string
	pattern *regexp.Regexp
	// loose is set if random text could match too, so the text must also be mostly words.
	loose bool
}

var mistakePatterns = sync.OnceValue(func() []mistakePattern {
	const (
		roots = `/(etc|home|root|run|var|tmp|opt|srv|mnt|usr|dev|proc|data|nfs|scratch|secrets?|Users)/`
		start = `(~[a-z]*/|\.{0,2}/|[A-Za-z]:[\\/]|\\\\)`
		name  = `[\pL\d_.@\\/ -]`
	)
	strict := func(mistake, pattern string) mistakePattern {
		return mistakePattern{mistake, regexp.MustCompile(pattern), false}
	}
	loose := func(mistake, pattern string) mistakePattern {
		return mistakePattern{mistake, regexp.MustCompile(pattern), true}
	}
	return []mistakePattern{
		strict(unexpanded, `^\$\( ?([a-z/]{2,}\d* |< ?[~/$.]).*\)$`),
		strict(unexpanded, `^\$?\{\{[\w .$"'|()/,:-]+\}\}$|^<%=? .* %>$`),
		strict(unexpanded, `^\$\{[A-Z][A-Z\d_]+(:?[-=?].*)?\}$`),
		strict(unexpanded, `^(cat|echo|head|openssl|gpg|printenv) (\S* )*(--?[a-z]+\d*|[~.]?/[\w./-]+|\$[A-Z_]+)( [\w~/.$ |=-]*)?$`),
		loose(unexpanded, `^[\w./-]*([$#%]\{[\w.:/ -]+\}[\w./-]*)+$|^[$%]\([\w.:/ -]+\)s?$`),
		loose(unexpanded, `^\$((?i:env):)?([A-Z][A-Z\d_]+|[a-z]+(_[a-z]+)+)([\\/]`+name+`*)?$|^%\w+%([\\/]`+name+`*)?$`),
		loose(unexpanded, `^(<[\w .:-]+>|\[[\w .-]+\]|\{[\w .-]+\}|@\w+@)$`),
		loose(unexpanded, `^[a-z]{2,}( [\w~/.$|<=-]+)* (--?[a-z]|[~.]?/)[\w~/.$ |=-]*$`),

		// Base64 may begin with a slash, but has no dots, hyphens or underscores.
		strict(aPath, `^`+roots+`(`+name+`*[._-]`+name+`*|(`+name+`*/)?[a-z]+\d*/?)$`),
		strict(aPath, `^`+start+name+`*[\\/]keys?/?$|^@?`+start+`?`+name+`+\.(key|txt|pem|secret)$`),
		strict(aPath, `^(file|https?|s3|gs|op|vault)://[\w./~#@:-]+$`),
		loose(aPath, `^@?`+start+name+`+[\\/]`+name+`+$|^(~|\.\.?)/`+name+`+$`),
	}
})

// mistakeIn says what text is if it is evidently no random key, and otherwise returns "".
func mistakeIn(text string) string {
	for _, s := range mistakePatterns() {
		if s.pattern.MatchString(text) && (!s.loose || mostlyWords(text)) {
			return s.mistake
		}
	}
	switch {
	case len(text) < minSize:
		return ""
	case !isSentence(text) && !isJoinedWords(text) && !isCommonWords(text):
		return ""
	case strings.Contains(text, "/") && !strings.Contains(text, " "):
		return aPath
	}
	return passphrase
}

// isPatterned reports whether a key repeats a unit that is too short to be one, or is nearly all runs such as 0123 and abcd.
func isPatterned(secret []byte) bool {
	for unit := 1; unit < minSize && 2*unit <= len(secret); unit++ {
		if bytes.HasPrefix(secret, secret[unit:]) {
			return true
		}
	}
	breaks := 0
	for i := 1; i < len(secret); i++ {
		if secret[i] != secret[i-1]+1 {
			breaks++
		}
	}
	return 8*breaks <= len(secret)
}

// withoutControls drops the NULs of a C string or of UTF-16, and a terminal's colours, which would make text pass for raw bytes.
func withoutControls(b []byte) []byte { return controls().ReplaceAll(b, nil) }

var controls = sync.OnceValue(func() *regexp.Regexp { return regexp.MustCompile(`\x00|\x1b\[[\d;]*m`) })

// mostlyWords reports whether words make up most of text, and leave too little for a key.
func mostlyWords(text string) bool {
	inWords, others := 0, 0
	for _, run := range strings.FieldsFunc(text, isPunctuation) {
		letters := strings.TrimRightFunc(run, unicode.IsDigit)
		n := commonLetters(letters)
		if len(letters) >= 3 && isWord(letters) && (n > 0 || hasUsualLetters(letters)) {
			n = len(letters)
		}
		inWords += n
		others += len(run) - n
	}
	return inWords >= 3*others && 2*inWords >= len(text) && others < minSize
}

// isSentence reports whether text is words with blanks between them.
func isSentence(text string) bool {
	fields := strings.Fields(text)
	if len(fields) < 2 || isGrouped(fields) {
		return false
	}
	words, inWords, others := 0, 0, 0
	for _, field := range fields {
		letters := strings.TrimRight(field, ".,;:!?0123456789")
		parts := strings.FieldsFunc(letters, func(r rune) bool { return strings.ContainsRune("-'’/", r) })
		if isWord(strings.Join(parts, "")) || isCompound(parts) {
			words++
			inWords += len(letters)
		} else {
			others += len(field)
		}
	}
	if words == 2 {
		return others <= 4 && hasUsualLetters(text)
	}
	return words > 2 && inWords >= 2*others && others < minSize
}

var (
	capitalised = sync.OnceValue(func() *regexp.Regexp { return regexp.MustCompile(`[A-Z][a-z]+`) })
	camelCase   = sync.OnceValue(func() *regexp.Regexp { return regexp.MustCompile(`^([A-Z][a-z]{2,}){4,}\d*[!?.]?$`) })
)

func isCompound(parts []string) bool {
	return len(parts) > 1 && !slices.ContainsFunc(parts, func(part string) bool { return len(part) < 3 || !isWord(part) })
}

// isJoinedWords reports whether text is three words or more, as a name in a program or a path has them.
func isJoinedWords(text string) bool {
	parts := strings.FieldsFunc(text, func(r rune) bool { return strings.ContainsRune("-_./", r) })
	if camelCase().MatchString(text) {
		parts = capitalised().FindAllString(text, -1)
	}
	if isGrouped(parts) {
		return false
	}
	var lower, upper, title, long int
	for _, part := range parts {
		letters := strings.TrimRightFunc(part, unicode.IsDigit)
		switch {
		case letters == "":
			continue
		case !isWord(letters):
			return false
		case letters == strings.ToLower(letters):
			lower++
		case letters == strings.ToUpper(letters):
			upper++
		default:
			title++
		}
		if len(letters) >= 3 {
			long++
		}
	}
	words := lower + upper + title
	oneStyle := max(lower, upper, title) == words
	return long >= 3 && oneStyle && hasUsualLetters(text)
}

// isCommonWords reports whether text is the words that people choose for a secret, with too little else for a key.
func isCommonWords(text string) bool {
	n := commonLetters(text)
	return n >= 11 && len(text)-n < minSize
}

// isGrouped reports whether the parts are a code that has been set out for reading: in groups of
// one length, of which the last may be shorter, or in hexadecimal.
func isGrouped(parts []string) bool {
	if strings.Trim(strings.Join(parts, ""), "0123456789abcdefABCDEF") == "" {
		return true
	}
	size := len(parts[0])
	last := len(parts) - 1
	if last == 0 || len(parts[last]) > size {
		return false
	}
	// A few words of much the same length are likelier than a code that is cut so.
	if last < 4 && len(parts[last]) > 2 && len(parts[last]) < size {
		return false
	}
	return !slices.ContainsFunc(parts[:last], func(part string) bool { return len(part) != size })
}

func isPunctuation(r rune) bool { return !unicode.IsLetter(r) && !unicode.IsDigit(r) }

// isWord reports whether s is letters that are written and can be spoken as a word's are.
func isWord(s string) bool {
	letters := []rune(s)
	if len(letters) == 0 || len(letters) > 16 {
		return false
	}
	if tail := string(letters[1:]); tail != strings.ToLower(tail) && s != strings.ToUpper(s) {
		return false
	}
	consonants := 0
	for _, r := range strings.ToLower(s) {
		consonants++
		if r > unicode.MaxASCII || strings.ContainsRune("aeiouy", r) {
			consonants = 0
		}
		if consonants > 4 || !unicode.IsLetter(r) && !unicode.IsMark(r) {
			return false
		}
	}
	return consonants < len(letters)
}

// hasUsualLetters reports whether the letters of text are more like a language's than like random ones.
// The first group makes up about 70% of English and the second 3%, where chance gives them 35% and 23%.
func hasUsualLetters(text string) bool {
	score := 0
	for _, r := range strings.ToLower(text) {
		switch {
		case strings.ContainsRune("etaoinsrl", r):
			score += 2
		case strings.ContainsRune("jqxzvw", r):
			score -= 4
		case 'a' <= r && r <= 'z' || unicode.IsDigit(r):
			score--
		}
	}
	return score >= 0
}

// commonWords are those of placeholders, of the paths of keys, and of well-known passwords. A longer one comes before its prefix.
var commonWords = strings.Fields(`
	passphrase password passw0rd p@ssw0rd p@ssword passwd secrets secret secure private shared random token keys key
	yonder cluster server node config default example sample dummy placeholder production prod development staging testing test
	changeme change replace insert enter paste please todo fixme redacted your this that here goes with very super long strong
	admin welcome letmein qwertyuiop qwerty asdfghjkl iloveyou hello world correct horse battery staple
	values value file home user cat etc tmp the not for
`)

// commonLetters counts the bytes of text that are in commonWords.
func commonLetters(text string) (n int) {
	for rest := strings.ToLower(text); rest != ""; {
		i := slices.IndexFunc(commonWords, func(word string) bool { return strings.HasPrefix(rest, word) })
		if i < 0 {
			rest = rest[1:]
			continue
		}
		n += len(commonWords[i])
		rest = rest[len(commonWords[i]):]
	}
	return n
}
