package service

import (
	"errors"
	"fmt"
	"os"
	"path/filepath"
	"strings"

	"github.com/kardianos/service"
	"golang.org/x/sys/windows"
)

const (
	logPlace = "the Application log of Event Viewer"

	// accountName is a virtual account: Windows makes it for the service, with no password and a user's rights.
	accountName = `NT SERVICE\` + serviceName
	// accountSID follows from the service's name, as `sc showsid postroad` shows, so it is known before the service exists.
	accountSID = "S-1-5-80-2338546928-608501109-1414741033-91323442-2923275743"

	modifyRights = "0x1301bf" // what Explorer calls Modify
)

// windowsSystem runs the node under the service manager. Applications are all users who have signed in.
type windowsSystem struct{ programData, programFiles string }

func thisSystem() (system, error) {
	administrators, err := windows.CreateWellKnownSid(windows.WinBuiltinAdministratorsSid)
	if err != nil {
		return nil, err
	}
	if member, err := windows.Token(0).IsMember(administrators); err != nil || !member {
		return nil, errors.New(`only an administrator can change services; open the terminal with "Run as administrator"`)
	}
	data, dataErr := windows.KnownFolderPath(windows.FOLDERID_ProgramData, 0)
	programs, programsErr := windows.KnownFolderPath(windows.FOLDERID_ProgramFiles, 0)
	return windowsSystem{data, programs}, errors.Join(dataErr, programsErr)
}

func (w windowsSystem) siteDir() string { return filepath.Join(w.programData, "Postroad") }

func (windowsSystem) checkPath(path string) error {
	if isShare(path) {
		return nil
	}
	drive := filepath.VolumeName(path) + `\`
	name, err := windows.UTF16PtrFromString(drive)
	if err != nil {
		return err
	}
	if kind := windows.GetDriveType(name); kind == windows.DRIVE_REMOTE || kind == windows.DRIVE_NO_ROOT_DIR {
		return fmt.Errorf(`the service cannot see %s, as %s is no drive of this machine; write a share as \\server\share\folder`, path, drive)
	}
	return nil
}

func isShare(path string) bool { return strings.HasPrefix(path, `\\`) }

func (windowsSystem) makeAccount() error { return nil }

// setAccess replaces the owner and the whole access list, as any user may have made a folder in ProgramData before.
// What lies in a folder inherits the list.
func (windowsSystem) setAccess(path string, a access) error {
	if isShare(path) {
		return nil // Its server decides.
	}
	info, err := os.Stat(path)
	if err != nil {
		return err
	}
	inherit := ""
	if info.IsDir() {
		inherit = "OICI"
	}
	allow := func(flags, rights, who string) string { return "(A;" + flags + ";" + rights + ";;;" + who + ")" }
	list := allow(inherit, "FA", "SY") + allow(inherit, "FA", "BA") + allow(inherit, "FA", accountSID) +
		[...]string{listable: allow("", "0x1200a9", "AU"), shared: allow(inherit, modifyRights, "AU")}[a]
	descriptor, err := windows.SecurityDescriptorFromString("O:BAD:P" + list)
	if err != nil {
		return err
	}
	owner, _, ownerErr := descriptor.Owner()
	acl, _, aclErr := descriptor.DACL()
	if err := errors.Join(ownerErr, aclErr); err != nil {
		return err
	}
	const parts = windows.OWNER_SECURITY_INFORMATION | windows.DACL_SECURITY_INFORMATION | windows.PROTECTED_DACL_SECURITY_INFORMATION
	if err := windows.SetNamedSecurityInfo(path, windows.SE_FILE_OBJECT, parts, owner, nil, acl, nil); err != nil {
		return fmt.Errorf("set who may use %s: %w; it must lie on NTFS", path, err)
	}
	return nil
}

func (windowsSystem) admit(dir string) (string, error) {
	if isShare(dir) {
		return fmt.Sprintf("On the server of %s, let this computer's account change files.", dir), nil
	}
	if err := grantToService(dir); err != nil {
		return "", fmt.Errorf("let the service use %s: %w", dir, err)
	}
	return "", nil
}

// grantToService adds the service to the access list that a folder has.
func grantToService(dir string) error {
	descriptor, err := windows.GetNamedSecurityInfo(dir, windows.SE_FILE_OBJECT, windows.DACL_SECURITY_INFORMATION)
	if err != nil {
		return err
	}
	before, _, err := descriptor.DACL()
	if err != nil || before == nil { // Without a list, everyone may use it.
		return err
	}
	account, err := windows.StringToSid(accountSID)
	if err != nil {
		return err
	}
	after, err := windows.ACLFromEntries([]windows.EXPLICIT_ACCESS{{
		AccessPermissions: windows.GENERIC_READ | windows.GENERIC_WRITE | windows.GENERIC_EXECUTE | windows.DELETE,
		AccessMode:        windows.GRANT_ACCESS,
		Inheritance:       windows.SUB_CONTAINERS_AND_OBJECTS_INHERIT,
		Trustee:           windows.TRUSTEE{TrusteeForm: windows.TRUSTEE_IS_SID, TrusteeValue: windows.TrusteeValueFromSID(account)},
	}}, before)
	if err != nil {
		return err
	}
	return windows.SetNamedSecurityInfo(dir, windows.SE_FILE_OBJECT, windows.DACL_SECURITY_INFORMATION, nil, nil, after, nil)
}

func (w windowsSystem) programPath(string) string {
	return filepath.Join(w.programFiles, "Postroad", "postroad.exe")
}

func (windowsSystem) complete(c *service.Config, _ []string) {
	c.UserName, c.Arguments = accountName, append([]string{hostArgument}, c.Arguments...)
	c.Option = service.KeyValue{service.OnFailure: service.OnFailureRestart, service.OnFailureDelayDuration: "5s"}
}
